"""Exact AUC and the other metrics over all thresholds, for many overlapping windows at once.

Neighbouring windows share one sort. Only the scores of positives matter as thresholds, so a window shrinks
to counts per such level, which are carried from one window to the next.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from detmon.monitors.arrays import falling_order, ratio, run_starts
from detmon.monitors.records import Bools, Floats, Ints

NAMES = ("auc", "auc_se", "average_precision", "recall_at_fpr", "separation")

_NUMBERS_IN_CACHE = 100_000
_NUMBERS_WORTH_A_CHUNK = 15_000
_ABOVE, _POSITIVES, _TIED = range(3)


@dataclass(frozen=True)
class Weights:
    """A row weighs `of_row`, times the window's factor for its stratum. Either part may be absent."""

    of_row: Floats | None = None
    strata: Ints | None = None
    factors: Floats | None = None
    """One row per window, one column per stratum."""

    def select(self, rows: slice, windows: Ints) -> "Weights":
        return Weights(
            None if self.of_row is None else self.of_row[rows],
            None if self.strata is None else self.strata[rows],
            None if self.factors is None else self.factors[windows],
        )


UNWEIGHTED = Weights()


def rank(
    scores: Floats, positive: Bools, lo: Ints, hi: Ints, target_fpr: float, weights: Weights = UNWEIGHTED
) -> dict[str, Floats]:
    """The metrics of each window, which holds the rows [lo, hi). Neither `lo` nor `hi` may ever fall.

    Higher scores mean positive, and ties count half. A window with one class gets NaN.

    >>> scores, positive = np.array([0.1, 0.2, 0.8, 0.9]), np.array([False, True, False, True])
    >>> rank(scores, positive, lo=np.array([0]), hi=np.array([4]), target_fpr=0.01)["auc"]
    array([0.75])
    """
    results = np.full((len(NAMES), len(lo)), np.nan)
    places = np.flatnonzero(positive)
    before, until = np.searchsorted(places, lo), np.searchsorted(places, hi)
    positives = until - before
    sizes = np.stack([positives, hi - lo - positives]).astype(float)
    fresh = run_starts(lo, hi, *(() if weights.factors is None else weights.factors.T))
    wanted = np.flatnonzero(fresh & (sizes > 0).all(axis=0))
    for chunk in _chunks(lo[wanted], hi[wanted], before[wanted], until[wanted]):
        windows = wanted[chunk]
        first = lo[windows[0]]
        rows = slice(first, hi[windows[-1]])
        columns, shape = _columns(scores[rows], positive[rows])
        bounds = lo[windows] - first, hi[windows] - first
        for part, mass, squares in _weighted_counts(columns, shape, *bounds, weights.select(rows, windows)):
            results[:, windows[part]] = _metrics(mass, squares, sizes[:, windows[part]], target_fpr)
    repeats = np.flatnonzero(fresh)[np.cumsum(fresh) - 1]
    return dict(zip(NAMES, results[:, repeats], strict=True))


def _chunks(lo: Ints, hi: Ints, positives_before: Ints, positives_until: Ints) -> Iterator[slice]:
    """Runs of windows that cover about twice the rows of the first, or more if their table stays small."""
    stops = np.searchsorted(hi, 2 * hi - lo, side="right")
    counts = np.arange(1, 513)
    start = 0
    while start < len(lo):
        levels = positives_until[start : start + len(counts)] - positives_before[start]
        small = int(np.searchsorted(levels * counts[: len(levels)], _NUMBERS_WORTH_A_CHUNK))
        stop = max(int(stops[start]), start + small)
        yield slice(start, stop)
        start = stop


def _columns(scores: Floats, positive: Bools) -> tuple[Ints, tuple[int, int]]:
    """Each row's place in a table of kinds by levels, the highest level first.

    The kinds are: negatives between this level and the one above, positives at it, and, if there are any,
    negatives tied with it. One last level lies below every score.
    """
    order, ordered = falling_order(scores)
    is_positive = positive.take(order)
    places = np.flatnonzero(is_positive)
    bounds = np.stack([places, places + 1], axis=1)
    if (ordered[1:] == ordered[:-1]).any():
        rising, at = -ordered, -ordered[places]
        at = at[run_starts(at)]
        bounds = np.stack([np.searchsorted(rising, at, side) for side in ("left", "right")], axis=1)
    levels = len(bounds) + 1
    lengths = np.diff(bounds.reshape(-1), prepend=0, append=len(order))
    tied = bool(lengths[1::2].sum() > len(places))
    # In order, the rows fall in runs: above the first level, at it, above the second, and so on.
    runs = np.arange(len(lengths))
    in_order = np.repeat(runs // 2 + runs % 2 * (_TIED if tied else _POSITIVES) * levels, lengths)
    if tied:
        in_order[places] -= (_TIED - _POSITIVES) * levels
    columns = np.empty(len(order), np.intp)
    columns[order] = in_order
    return columns, (2 + tied, levels)


def _weighted_counts(
    columns: Ints, shape: tuple[int, int], lo: Ints, hi: Ints, weights: Weights
) -> Iterator[tuple[slice, Floats, Floats]]:
    """For a few windows at a time: the sums of weights, and of their squares, by window, kind and level."""
    width = shape[0] * shape[1]
    if weights.factors is not None and weights.strata is not None:
        columns = columns + weights.strata.astype(np.intp) * width
        width *= weights.factors.shape[1]
    counts = _slide(columns, width, lo, hi, weights.of_row)
    squared = None if weights.of_row is None else _slide(columns, width, lo, hi, weights.of_row**2)
    for part, mass in counts:
        squares = mass if squared is None else next(squared)[1]
        if weights.factors is not None:
            factors = weights.factors[part]
            mass = np.einsum("wsc,ws->wc", mass.reshape(*factors.shape, -1), factors)
            squares = np.einsum("wsc,ws->wc", squares.reshape(*factors.shape, -1), factors**2)
        yield part, mass.reshape(-1, *shape), squares.reshape(-1, *shape)


def _slide(
    columns: Ints, width: int, lo: Ints, hi: Ints, weights: Floats | None
) -> Iterator[tuple[slice, Floats]]:
    """Each window's sum per column: the window before, plus the rows that enter, minus those that leave."""
    batch = max(1, _NUMBERS_IN_CACHE // width)
    carried: Floats | float = 0.0
    edges = [(np.concatenate([[0], bound]), sign) for bound, sign in ((hi, 1.0), (lo, -1.0))]
    for start in range(0, len(lo), batch):
        count = min(batch, len(lo) - start)
        sums = np.zeros((count, width))
        for bounds, sign in edges:
            passed = bounds[start : start + count + 1]
            rows = slice(passed[0], passed[-1])
            places = np.repeat(np.arange(0, count * width, width), passed[1:] - passed[:-1]) + columns[rows]
            np.add.at(sums.reshape(-1), places, sign if weights is None else sign * weights[rows])
        sums[0] += carried
        if width < 512:
            np.cumsum(sums, axis=0, out=sums)
        else:  # whole rows at a time are several times faster than cumsum
            for window in range(1, count):
                sums[window] += sums[window - 1]
        carried = sums[-1]
        yield slice(start, start + count), sums


def _dot(left: Floats, right: Floats) -> Floats:
    sums: Floats = np.einsum("wl,wl->w", left, right)
    return sums


def _spread(squares: Floats, placements: Floats, mean: Floats) -> Floats:
    deviations = placements - mean[:, None]
    return _dot(squares, np.square(deviations, out=deviations))


def _metrics(mass: Floats, squares: Floats, sizes: Floats, target_fpr: float) -> list[Floats]:
    above, positives = mass[:, _ABOVE], mass[:, _POSITIVES]
    ties = mass.shape[1] > _TIED
    tp = np.cumsum(positives, axis=1)
    fp = np.cumsum(above + mass[:, _TIED] if ties else above, axis=1)
    all_positives, all_negatives = tp[:, -1], fp[:, -1]

    outranked_by = fp - mass[:, _TIED] / 2 if ties else fp
    errors = _dot(positives, outranked_by)
    auc = np.clip(1 - errors / (all_positives * all_negatives), 0, 1)

    # DeLong: the variance of how many of the other class each item outranks.
    outranking = auc * all_positives
    of_positives = _spread(squares[:, _POSITIVES], outranked_by, errors / all_positives)
    of_negatives = _spread(squares[:, _ABOVE], tp - positives, outranking)
    if ties:
        of_negatives += _spread(squares[:, _TIED], tp - positives / 2, outranking)
    variance = (np.stack([of_positives, of_negatives]) * ratio(sizes, sizes - 1)).sum(axis=0)
    se = np.sqrt(np.maximum(variance, 0)) / (all_positives * all_negatives)

    flagged = tp + fp
    precision = np.divide(tp, np.maximum(flagged, 1e-9, out=flagged), out=flagged)
    allowed = np.count_nonzero(fp <= (target_fpr * (1 + 1e-12) * all_negatives)[:, None], axis=1)
    caught = np.where(allowed > 0, tp[np.arange(len(tp)), allowed - 1], 0)
    gap = fp * (-all_positives / all_negatives)[:, None]
    gap += tp
    shares = [_dot(positives, precision), caught, gap.max(axis=1)]
    return [auc, se, *(np.clip(share / all_positives, 0, 1) for share in shares)]
