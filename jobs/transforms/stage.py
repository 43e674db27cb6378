"""The base of our PTransforms."""

from datetime import datetime
from typing import Any

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints

from detmon.jobs.run import as_of_time
from detmon.monitors.config import Config

AsOf = datetime | str | int
"""A time, as for `--as-of`, or in microseconds since 1970."""


def microseconds(config: Config, as_of: AsOf) -> int:
    return as_of if isinstance(as_of, int) else as_of_time(config, as_of)


class Stage(beam.PTransform):
    def default_type_hints(self) -> Any:
        """Stages pass named tuples of PCollections, which Beam's type checks would warn of at each use."""
        return IOTypeHints.empty()
