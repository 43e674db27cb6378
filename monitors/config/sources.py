"""Where scores and labels come from, and which column holds what."""

from typing import Literal

from detmon.monitors.config.base import Duration, Location, OneOrMore, Section, Text, Zone
from detmon.monitors.config.kafka import Kafka

Sampling = Literal["random", "by_flag", "weighted", "selected"]


class ScoreColumns(Section):
    id: Text = "id"
    time: Text = "time"
    detector: Text = "detector"
    score: Text = "score"
    flag: Text | None = None
    """The decision that production logged. It beats the threshold."""


class LabelColumns(Section):
    id: Text = "id"
    time: Text = "time"
    label: Text = "label"
    weight: Text | None = None
    """Each label's weight, under `sampling: weighted`."""


class Source(Section):
    path: OneOrMore[Location] = ()
    """A file, folder or glob, or a list of them."""
    kafka: Kafka | None = None
    where: dict[Text, OneOrMore[Text]] = {}
    """Read only the rows that hold these values."""
    timezone: Zone | None = None
    """The zone of times that name none. Default: the top-level `timezone`."""
    expected_every: Duration | None = None
    """How often this source delivers, such as 24h for a nightly export."""


class ScoreSource(Source):
    columns: ScoreColumns = ScoreColumns()


class LabelSource(Source):
    columns: LabelColumns = LabelColumns()
    positive: OneOrMore[Text] = ("1", "true", "yes", "positive", "ai")
    negative: OneOrMore[Text] = ("0", "false", "no", "negative", "human")
    unknown: OneOrMore[Text] = ()
    """Words that withdraw an earlier label."""
    sampling: Sampling = "random"
    """How the labelled items were chosen."""

    @property
    def inline(self) -> bool:
        """Whether the label is a column of the scores."""
        return not self.path and self.kafka is None
