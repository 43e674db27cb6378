"""How a run's work is cut up. It changes speed and memory, never a result."""

from dataclasses import dataclass, field

from detmon.jobs.parcels import Packer
from detmon.monitors.times import DAY

_BYTES_PER_BUCKET = 12_000_000
_MOST_BUCKETS = 4096
_SMALL_INPUT = 100_000_000


@dataclass(frozen=True)
class Layout:
    buckets: int = 64
    """The join handles one bucket of ids at a time."""
    block: int = DAY
    """A detector's rows are tallied one block of time at a time."""
    packer: Packer = field(default_factory=Packer)

    @staticmethod
    def for_input(size: int, scratch: str | None = None) -> "Layout":
        buckets = min(2 * (1 + size // (2 * _BYTES_PER_BUCKET)), _MOST_BUCKETS)
        return Layout(buckets, 7 * DAY if size < _SMALL_INPUT else DAY, Packer(scratch))
