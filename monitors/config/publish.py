"""Where metrics are published."""

from detmon.monitors.config.base import Duration, Section


class Publish(Section):
    pushgateway: str | None = None
    listen: str = "127.0.0.1:9464"
    expected_every: Duration | None = None
