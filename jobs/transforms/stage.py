"""The base of our PTransforms."""

from typing import Any

import apache_beam as beam
from apache_beam.typehints.decorators import IOTypeHints


class Stage(beam.PTransform):
    def default_type_hints(self) -> Any:
        """Stages pass named tuples of PCollections, which Beam's type checks would warn of at each use."""
        return IOTypeHints.empty()
