"""Alert rules."""

from detmon.monitors.config.base import Section, Share


class Alerts(Section):
    false_alarm_rate: Share = 0.05
