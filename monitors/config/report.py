"""The report, and the drill-down that it links to."""

from detmon.monitors.config.base import Section


class Report(Section):
    min_count: int = 0


class Explain(Section):
    max_episodes: int = 0
