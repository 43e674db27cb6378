"""Small tools for grouping arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from detmon.monitors.records import Bools, Ints


def run_starts(*columns: NDArray[Any]) -> Bools:
    """Whether each row differs from the one before in any column.

    >>> run_starts(np.array([1, 1, 2])).tolist()
    [True, False, True]
    """
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def group_order(codes: Ints, count: int) -> Ints:
    """The stable order of codes below `count`. NumPy sorts 16 bits or fewer in linear time."""
    return np.argsort(codes.astype(np.min_scalar_type(count), copy=False), kind="stable")


def compact(codes: Ints, count: int) -> tuple[Ints, Ints]:
    """The distinct codes, all below `count`, and each row's index among them."""
    if count > 4 * len(codes) + 1024:
        return np.unique(codes, return_inverse=True)
    present = np.zeros(count, bool)
    present[codes] = True
    distinct = np.flatnonzero(present)
    return distinct, codes if len(distinct) == count else (np.cumsum(present) - 1).take(codes)


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Every number of every range, in order.

    >>> ranges(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    shifts: Ints = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


def ratio(part: Any, whole: Any) -> NDArray[np.float64]:
    """`part / whole`, and NaN where the whole is nothing."""
    quotient = np.full(np.broadcast(part, whole).shape, np.nan)
    np.divide(part, whole, out=quotient, where=np.greater(whole, 0))
    return quotient
