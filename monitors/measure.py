"""Turn one detector's tallies into rows of metrics.

A frame has the key and the columns of `catalogue`, with times as int64 and NaN for null, and also:
`decided` (scores with a verdict), `from_labels`, `shared_negatives`, `reference_end` (NO_REFERENCE if
none), and the scores in each of that reference's bins. The columns that need the reference's own figures
are added by `reference.compare`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from detmon.monitors import ranking
from detmon.monitors.arrays import ratio, run_starts
from detmon.monitors.catalogue import WHOLE
from detmon.monitors.config.slices import Slice
from detmon.monitors.confusion import rates
from detmon.monitors.drift import BIN_COLUMNS, BINS
from detmon.monitors.intervals import auc_interval
from detmon.monitors.periods import reference_at
from detmon.monitors.plan import Plan
from detmon.monitors.records import Floats, Ints
from detmon.monitors.series import slices_of
from detmon.monitors.tally import COUNTS, Tally
from detmon.monitors.timeline import Timeline
from detmon.monitors.times import NO_TIME
from detmon.monitors.windows import occupied

NO_REFERENCE = 2**62
STEP = "step"
"""The `window` of rows that cover one step each, and so never overlap."""

_EVER = 2**62 + 2**61


@dataclass(frozen=True)
class _Stretches:
    """The windows of one name, sorted by value and then time."""

    name: str
    value: Ints
    start: Ints
    end: Ints


class Measurer:
    """Measures windows over some tallies, which must hold every row of the windows asked for."""

    def __init__(
        self, plan: Plan, detector: str, tallies: Sequence[Tally], reference_ends: Sequence[int]
    ) -> None:
        self.plan, self.detector, self.reference_ends = plan, detector, list(reference_ends)
        self.slices = slices_of(plan.config)
        self.timelines = {name: Timeline(name, tallies) for name in self.slices}

    def rolling(self, name: str, first_end: int, last_end: int) -> pd.DataFrame:
        """The windows of one size that end in [first_end, last_end]. STEP gives steps, which lack AUC."""
        windows = self.plan.config.windows
        size = windows.step if name == STEP else windows.rolling[name]
        last_end = min(last_end, self.plan.last_end)
        parts = []
        for piece, timeline in self.timelines.items():
            value, end = occupied(timeline.value, timeline.time, size, windows.step, first_end, last_end)
            parts.append(self._measure(piece, _Stretches(name, value, end - size, end), ranked=name != STEP))
        return self._frame(name, parts)

    def period(self, name: str, start: int | None = None, end: int | None = None) -> pd.DataFrame:
        """One window per series. With no bounds it covers everything, and its times are NO_TIME."""
        bounds = (-_EVER, _EVER) if start is None or end is None else (start, end)
        parts = []
        for piece, timeline in self.timelines.items():
            value = np.unique(timeline.value[(timeline.time >= bounds[0]) & (timeline.time < bounds[1])])
            starts, ends = (np.full(len(value), bound) for bound in bounds)
            parts.append(self._measure(piece, _Stretches(name, value, starts, ends), ranked=True))
        frame = self._frame(name, parts)
        return frame.assign(window_start=NO_TIME, window_end=NO_TIME) if start is None else frame

    def _measure(self, name: str, windows: _Stretches, ranked: bool) -> dict[str, np.ndarray]:
        timeline, piece = self.timelines[name], self.slices[name]
        from_labels = piece is not None and self.plan.from_labels(piece)
        shared = piece is not None and piece.negatives == "shared"
        lo, hi = timeline.cells.find(windows.value, windows.start, windows.end)
        counts = _counts(timeline, lo, hi)
        columns = {
            "flag_rate": ratio(counts["flagged"], counts["decided"]),
            "label_coverage": ratio(counts["labelled"], counts["scored"]),
        }
        if from_labels:
            columns = {column: np.full(len(lo), np.nan) for column in columns}
        if shared:
            whole = self.timelines[WHOLE]
            of_all = _counts(
                whole, *whole.cells.find(np.zeros_like(windows.value), windows.start, windows.end)
            )
            counts |= {count: of_all[count] for count in ("negatives", "fp", "tn")}
            counts["labelled"] = counts["positives"] + counts["negatives"]
        for count in ("flagged", "tp", "fp", "tn", "fn"):
            counts[count][(counts["decided"] == 0) & self._no_verdict(counts)] = np.nan
        columns |= counts | rates(counts, self.plan.config.beta)
        if ranked:
            columns |= self._rank(piece, timeline, windows, lo, hi)
            fewest = np.minimum(counts["positives"], counts["negatives"])
            columns["auc_low"], columns["auc_high"] = auc_interval(columns["auc"], columns["auc_se"], fewest)
        return {
            "slice": np.full(len(lo), name, object),
            "slice_value": np.array(timeline.values, object)[windows.value],
            "window_start": windows.start,
            "window_end": windows.end,
            "from_labels": np.full(len(lo), from_labels),
            "shared_negatives": np.full(len(lo), shared),
            **columns,
            **self._bins(timeline, windows, lo, hi),
        }

    def _no_verdict(self, counts: dict[str, Floats]) -> np.ndarray:
        """Failed calls alone make no flags, which is a true zero if the detector has a threshold."""
        has_threshold = any(entry.threshold for entry in self.plan.config.history(self.detector))
        return (counts["scored"] > 0) | (not has_threshold)

    def _rank(
        self, piece: Slice | None, timeline: Timeline, windows: _Stretches, lo: Ints, hi: Ints
    ) -> dict[str, Floats]:
        target = self.plan.config.target_fpr
        if piece is None or piece.negatives == "own":
            labelled, before = timeline.by_value
            return ranking.rank(labelled.score, labelled.positive, before[lo], before[hi], target)
        everything, values = timeline.in_time_order
        columns = {name: np.full(len(lo), np.nan) for name in ranking.NAMES}
        for rows in np.split(np.arange(len(lo)), np.flatnonzero(run_starts(windows.value)))[1:]:
            labelled = everything.take(
                np.flatnonzero(~everything.positive | (values == windows.value[rows[0]]))
            )
            first, last = (
                np.searchsorted(labelled.time, bound[rows]) for bound in (windows.start, windows.end)
            )
            for name, column in ranking.rank(labelled.score, labelled.positive, first, last, target).items():
                columns[name][rows] = column
        return columns

    def _bins(self, timeline: Timeline, windows: _Stretches, lo: Ints, hi: Ints) -> dict[str, np.ndarray]:
        used = reference_at(self.reference_ends, np.minimum(windows.end, self.plan.last_end))
        bins = np.zeros((len(lo), BINS))
        for index in np.unique(used[used >= 0]):
            rows, sums = used == index, timeline.bin_sums(self.reference_ends[index])
            bins[rows] = sums[hi[rows]] - sums[lo[rows]]
        ends = np.array([*self.reference_ends, NO_REFERENCE])[used]
        return {"reference_end": ends, **dict(zip(BIN_COLUMNS, bins.T, strict=True))}

    def _frame(self, window: str, parts: list[dict[str, np.ndarray]]) -> pd.DataFrame:
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        keys = {
            "detector": self.detector,
            "slice": columns.pop("slice"),
            "slice_value": columns.pop("slice_value"),
        }
        return pd.DataFrame({**keys, "window": window, **columns})


def _counts(timeline: Timeline, lo: Ints, hi: Ints) -> dict[str, Floats]:
    sums = np.ascontiguousarray((timeline.count_sums[hi] - timeline.count_sums[lo]).T)
    counts = dict(zip(COUNTS, sums, strict=True))
    return counts | {"labelled": counts["positives"] + counts["negatives"]}
