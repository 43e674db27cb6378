"""A detector's reference, and the columns that hold a window against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from detmon.monitors.catalogue import WHOLE
from detmon.monitors.drift import BIN_COLUMNS, edges_by_value, jensen_shannon, psi
from detmon.monitors.measure import Measurer
from detmon.monitors.periods import OWN_FILES, reference_at
from detmon.monitors.plan import Plan
from detmon.monitors.records import Floats, numbers
from detmon.monitors.series import slices_of, values_of
from detmon.monitors.tally import Edges, tally


@dataclass(frozen=True)
class Reference:
    start: int
    end: int
    """Both are NO_TIME for a reference with files of its own."""
    edges: Edges
    rows: pd.DataFrame
    """The reference measured as a window: a row per series."""


def build_reference(plan: Plan, detector: str, period: tuple[int, int], rows: pa.Table) -> Reference | None:
    """The reference from the joined rows that lie in its period; None if no score does."""
    times, scores = numbers(rows, "time"), numbers(rows, "score")
    wanted = ~np.isnan(scores)
    if period != OWN_FILES:
        wanted &= (times >= period[0]) & (times < period[1])
    if not wanted.any():
        return None
    if not wanted.all():
        rows, scores = rows.filter(wanted), scores[wanted]
    edges = {
        name: edges_by_value(scores, *values_of(piece, rows))
        for name, piece in slices_of(plan.config).items()
        if piece is None or not plan.from_labels(piece)
    }
    end = period[1]
    plan = replace(plan, as_of=max(plan.as_of, end))
    measured = Measurer(plan, detector, [tally(plan, detector, rows, {end: edges})], [end]).period(
        "reference"
    )
    return Reference(*period, edges, measured.assign(window_start=period[0], window_end=end))


def edges_for(plan: Plan, references: Sequence[Reference], start: int, end: int) -> dict[int, Edges]:
    """The edges of each reference that a window holding a time in [start, end) may be held against."""
    windows = plan.config.windows
    reach = end + max(windows.largest, windows.step)
    reach = max([reach, *(period.end for period in windows.periods if period.start < end)])
    ends = np.array([start, plan.last_end if "all" in windows.sizes else reach])
    first, last = reference_at([reference.end for reference in references], ends)
    return {reference.end: reference.edges for reference in references[max(first, 0) : last + 1]}


def counterparts(frame: pd.DataFrame, references: Sequence[Reference], columns: Sequence[str]) -> Floats:
    """For each row of `frame`, these columns of the reference's row that it is held against; NaN if none.

    A value that the reference lacks is held against the whole detector.
    """
    found = np.full((len(frame), len(columns)), np.nan)
    needs_bins = bool(set(columns) & set(BIN_COLUMNS))
    for reference in references:
        held = np.flatnonzero(frame["reference_end"].to_numpy() == reference.end)
        rows = reference.rows[~reference.rows["from_labels"]] if needs_bins else reference.rows
        series = pd.MultiIndex.from_frame(rows[["slice", "slice_value"]])
        index = series.get_indexer(pd.MultiIndex.from_frame(frame[["slice", "slice_value"]].iloc[held]))
        index[index < 0] = series.get_loc((WHOLE, WHOLE))
        found[held] = rows[list(columns)].to_numpy(float)[index]
    return found


def compare(frame: pd.DataFrame, references: Sequence[Reference]) -> pd.DataFrame:
    """Add, or renew, the columns that need the reference. It is cheap, so late labels there cost little."""
    prevalence, flag_rate = counterparts(frame, references, ["prevalence", "flag_rate"]).T
    bins, reference_bins = frame[BIN_COLUMNS].to_numpy(), counterparts(frame, references, BIN_COLUMNS)
    return frame.assign(
        prevalence_shift=frame["prevalence"] - prevalence,
        flag_rate_shift=frame["flag_rate"] - flag_rate,
        score_psi=psi(bins, reference_bins),
        score_js=jensen_shannon(bins, reference_bins),
    )
