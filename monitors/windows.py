"""Which windows exist. A window is [end - size, end), and ends are multiples of the step."""

import numpy as np

from detmon.monitors.arrays import ranges, run_starts
from detmon.monitors.config.windows import Windows
from detmon.monitors.errors import InputError
from detmon.monitors.records import Ints
from detmon.monitors.times import DAY, ceil_to

MAX_ROWS_AT_ONCE = 3_000_000
_STEPS_PER_SPAN = 168


def occupied(values: Ints, times: Ints, size: int, step: int, first: int, last: int) -> tuple[Ints, Ints]:
    """The value and end of every window that holds one of `times` and ends in [first, last].

    The input is sorted by value and then time, and so is the result. Empty stretches cost nothing.
    """
    lowest = np.maximum(times // step + 1, -(-first // step))
    highest = np.minimum((times + size) // step, last // step)
    follows = ~run_starts(values)
    lowest[follows] = np.maximum(lowest[follows], highest[np.flatnonzero(follows) - 1] + 1)
    counts = np.maximum(highest - lowest + 1, 0)
    check_row_count(int(counts.sum()), MAX_ROWS_AT_ONCE)
    return np.repeat(values, counts), ranges(lowest, counts) * step


def check_row_count(count: int, limit: int) -> None:
    if count > limit:
        raise InputError(
            f"windows: one detector would have {count:,} rows of metrics in memory; the limit is {limit:,}. "
            "Use a longer windows.step, or slices with fewer values."
        )


def span_length(windows: Windows) -> int:
    """Windows are measured in spans: span n holds the ends in (n * length, (n + 1) * length]."""
    return ceil_to(max(windows.largest, _STEPS_PER_SPAN * windows.step), DAY)


def spans_touched(windows: Windows, start: int, end: int, last_end: int) -> range:
    """The spans with a window, or a step, that can hold a time in [start, end)."""
    length = span_length(windows)
    reach = min(end - 1 + max(windows.largest, windows.step), last_end)
    return range(start // length, (reach - 1) // length + 1)
