"""One detector's windows, from its tallies. Every driver measures through these functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from detmon.monitors.arrays import compact, group_order
from detmon.monitors.measure import NO_REFERENCE, STEP, Measurer
from detmon.monitors.plan import Plan
from detmon.monitors.profile import Profile, profile
from detmon.monitors.records import numbers, texts
from detmon.monitors.reference import Reference, compare
from detmon.monitors.tally import Tally
from detmon.monitors.times import DAY, NO_TIME

OVERVIEW_LENGTH = 30 * DAY
DELAY_QUANTILES = (0.5, 0.9, 0.99)


@dataclass(frozen=True)
class Overview:
    """A detector's recent traffic taken as a whole, for the terminal and the report."""

    rows: pd.DataFrame
    """A row per series, as `measure` makes them."""
    label_delays: dict[float, float]
    """Quantiles of the time from score to label, in microseconds; empty if no label has a time."""
    profile: Profile


def split_by_block(rows: pa.Table, length: int) -> Iterable[tuple[str, int, pa.Table]]:
    """Joined rows by detector and block of time, each with the block's start."""
    if not rows.num_rows:
        return
    detectors, names = texts(rows, "detector")
    blocks = numbers(rows, "time") // length
    first = int(blocks.min())
    count = int(blocks.max()) - first + 1
    groups, group = compact(detectors.astype(np.int64) * count + (blocks - first), len(names) * count)
    ordered = rows.drop_columns("detector").take(group_order(group, len(groups)))
    start = 0
    for key, size in zip(groups.tolist(), np.bincount(group).tolist(), strict=True):
        yield names[key // count], (key % count + first) * length, ordered.slice(start, size)
        start += size


def scores_by_day(rows: pa.Table) -> dict[int, int]:
    """How many scores each day has, for `periods.reference_periods`. Failed calls don't count."""
    times, failed = numbers(rows, "time"), np.isnan(numbers(rows, "score"))
    days = (times[~failed] if failed.any() else times) // DAY
    if len(days) and days.min() == days.max():
        return {int(days[0]): len(days)}
    return dict(zip(*(column.tolist() for column in np.unique(days, return_counts=True)), strict=True))


def _measurer(
    plan: Plan, detector: str, tallies: Sequence[Tally], references: Sequence[Reference]
) -> Measurer:
    return Measurer(plan, detector, tallies, [reference.end for reference in references])


def measure_rolling(
    plan: Plan,
    detector: str,
    tallies: Sequence[Tally],
    references: Sequence[Reference],
    first: int,
    last: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rolling windows, and the steps, that end in [first, last]. The config must have a rolling size."""
    measurer = _measurer(plan, detector, tallies, references)
    sizes = [measurer.rolling(name, first, last) for name in plan.config.windows.rolling]
    windows = pd.concat(sizes, ignore_index=True) if len(sizes) > 1 else sizes[0]
    return compare(windows, references), measurer.rolling(STEP, first, last)


def measure_period(
    plan: Plan, detector: str, tallies: Sequence[Tally], references: Sequence[Reference], name: str
) -> pd.DataFrame:
    """The window `all`, or a named period."""
    bounds = next(((p.start, p.end) for p in plan.config.windows.periods if p.name == name), ())
    return compare(_measurer(plan, detector, tallies, references).period(name, *bounds), references)


def overview_start(plan: Plan, newest_day: int) -> int:
    """The overview covers everything if the config has `all`, or else the 30 days up to the newest score."""
    return 2 * NO_TIME if "all" in plan.config.windows.sizes else (newest_day + 1) * DAY - OVERVIEW_LENGTH


def measure_overview(
    plan: Plan, detector: str, tallies: Sequence[Tally], references: Sequence[Reference], start: int
) -> Overview:
    measurer = _measurer(plan, detector, tallies, references)
    if "all" in plan.config.windows.sizes:
        rows = measurer.period("all")
    else:
        start = max(start, min(tally.start for tally in tallies))
        rows = measurer.period("overview", start, max(tally.end for tally in tallies))
        # Only the newest tallies have bins for the newest reference.
        rows = rows.assign(reference_end=NO_REFERENCE)
    delays = np.concatenate([tally.label_delays[tally.labelled.time >= start] for tally in tallies])
    delays = delays[delays != NO_TIME]
    quantiles = np.quantile(delays, DELAY_QUANTILES).tolist() if len(delays) else []
    return Overview(
        compare(rows, references),
        dict(zip(DELAY_QUANTILES, quantiles, strict=False)),
        profile(plan.config, detector, tallies, start),
    )
