"""From joined rows to windows: references first, then tallies, then the windows of each span."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam
import pandas as pd

from detmon.jobs import progress
from detmon.jobs.parcels import unpack_table, unpack_value
from detmon.jobs.transforms.join import Joined, JoinLabels
from detmon.jobs.transforms.layout import Layout
from detmon.jobs.transforms.read import ReadRecords
from detmon.jobs.transforms.stage import Stage
from detmon.monitors import history
from detmon.monitors.config import Config
from detmon.monitors.periods import OWN_FILES, reference_periods
from detmon.monitors.plan import Plan
from detmon.monitors.records import concat
from detmon.monitors.reference import Reference, build_reference, edges_for
from detmon.monitors.series import check_detector_count
from detmon.monitors.tally import Tally, tally
from detmon.monitors.times import DAY, END_OF_TIME, NO_TIME
from detmon.monitors.windows import Spans

Block = tuple[tuple[str, int], bytes]
Task = tuple[str, str, int]
"""A detector, a kind of work, and a number: of a span, of a named period, or the overview's start."""


class Measured(NamedTuple):
    """What measuring gives: PCollections."""

    parts: Any
    """`Part`s."""
    references: Any
    """(detector, parcel of a Reference)."""
    plan: Any
    ledgers: Any
    rejected: tuple[Any, ...] = ()
    """That of the `Records` of a reference with files of its own, if there is one."""


class Part(NamedTuple):
    """Some of a detector's results. Each field but the first two is a parcel, or None."""

    detector: str
    name: str
    windows: bytes | None = None
    steps: bytes | None = None
    overview: bytes | None = None
    series: frozenset[tuple[str, str]] = frozenset()


@dataclass(frozen=True)
class _Calendar:
    plan: Plan
    periods: dict[str, list[tuple[int, int]]]
    overview_starts: dict[str, int]
    spans: dict[str, Spans]
    scores: int


def _calendar(plan: Plan, censuses: Iterable[tuple[dict[str, dict[int, int]], int]]) -> _Calendar:
    days: dict[str, Counter[int]] = defaultdict(Counter)
    series = 1
    for census, bound in censuses:
        series = max(series, bound)
        for detector, counts in census.items():
            days[detector].update(counts)
    check_detector_count(len(days))
    return _Calendar(
        plan,
        {detector: reference_periods(plan.config, detector, counts) for detector, counts in days.items()},
        {
            detector: history.overview_start(plan, max(counts, default=NO_TIME // DAY))
            for detector, counts in days.items()
        },
        {
            detector: Spans.for_traffic(plan.config.windows, counts, series)
            for detector, counts in days.items()
        },
        sum(counts.total() for counts in days.values()),
    )


def _to_references(
    block: Block, length: int, calendar: _Calendar
) -> Iterator[tuple[tuple[str, int, int], bytes]]:
    (detector, start), parcel = block
    for period in calendar.periods[detector]:
        if period != OWN_FILES and period[0] < start + length and start < period[1]:
            yield (detector, *period), parcel


def _reference(
    group: tuple[tuple[str, int, int], Iterable[bytes]], layout: Layout, plan: Plan
) -> Iterator[tuple[str, bytes]]:
    (detector, start, end), parcels = group
    progress.advance("measuring")
    if reference := build_reference(plan, detector, (start, end), concat(map(unpack_table, parcels))):
        yield detector, layout.packer.value(reference)


def references_of(detector: str, parcels: Mapping[str, Iterable[bytes]]) -> list[Reference]:
    return sorted(map(unpack_value, parcels[detector]), key=lambda reference: reference.end)


class _WithReferences(beam.DoFn):
    """Keeps the last detector's references unpacked, as the next element often needs them too."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._last: tuple[str, list[Reference]] | None = None

    def references(self, detector: str, parcels: Mapping[str, Iterable[bytes]]) -> list[Reference]:
        if self._last is None or self._last[0] != detector:
            self._last = detector, references_of(detector, parcels)
        return self._last[1]


class _Tally(_WithReferences):
    def process(
        self, block: tuple[tuple[str, int], Iterable[bytes]], calendar: _Calendar, references: Any
    ) -> Iterator[tuple[Task, bytes]]:
        (detector, start), parcels = block
        plan, windows, end = calendar.plan, calendar.plan.config.windows, start + self.layout.block
        # The references, which read these parcels too, are done: they are a side input here.
        rows = concat(unpack_table(parcel, release=True) for parcel in parcels)
        edges = edges_for(plan, self.references(detector, references), start, end)
        tallied = tally(plan, detector, rows, edges)
        parcel = self.layout.packer.value(tallied)
        spans = calendar.spans[detector].touched(windows, tallied.start, tallied.end, plan.last_end)
        for span in spans if windows.rolling else ():
            yield (detector, "span", span), parcel
        for number, period in enumerate(windows.periods):
            if period.start < tallied.end and tallied.start < period.end:
                yield (detector, "period", number), parcel
        if tallied.end > calendar.overview_starts[detector]:
            yield (detector, "overview", 0), parcel
        progress.advance("measuring", 0.3 * rows.num_rows / max(calendar.scores, rows.num_rows))


class _Measure(_WithReferences):
    def process(
        self, task: tuple[Task, Iterable[bytes]], calendar: _Calendar, references: Any
    ) -> Iterator[Part]:
        (detector, kind, number), parcels = task
        plan, pack = calendar.plan, self.layout.packer.value
        tallies: list[Tally] = [unpack_value(parcel) for parcel in parcels]
        inputs = plan, detector, tallies, self.references(detector, references)
        if kind == "span":
            windows, steps = history.measure_rolling(*inputs, *calendar.spans[detector].ends(number))
            part = Part(detector, f"span{number}", pack(windows), pack(steps))
        elif kind == "period":
            windows = history.measure_period(*inputs, plan.config.windows.periods[number].name)
            part = Part(detector, f"period{number}", pack(windows))
        else:
            overview = history.measure_overview(*inputs, calendar.overview_starts[detector])
            windows = overview.rows
            part = Part(
                detector,
                "all",
                pack(windows) if "all" in plan.config.windows.sizes else None,
                None,
                pack(overview),
            )
        yield part._replace(series=_series_in(windows))
        scores = sum(tallied.scored for tallied in tallies)
        progress.advance("measuring", 0.25 * scores / max(calendar.scores, 1))


def _series_in(windows: pd.DataFrame) -> frozenset[tuple[str, str]]:
    names = windows[["slice", "slice_value"]].drop_duplicates()
    return frozenset(names.itertuples(index=False, name=None))


class MeasureWindows(Stage):
    """Measure every window. Applied to `Joined`, it gives `Measured`.

    If the config gives the reference files of its own, it reads them.
    """

    def __init__(self, config: Config, layout: Layout | None = None) -> None:
        super().__init__()
        self._config, self._layout = config, layout or Layout()

    def expand(self, joined: Joined) -> Measured:
        layout, singleton = self._layout, beam.pvalue.AsSingleton
        calendar = singleton(
            joined.plan | "Calendar" >> beam.Map(_calendar, beam.pvalue.AsIter(joined.census))
        )
        references = (
            joined.blocks
            | "ToReferences" >> beam.FlatMap(_to_references, layout.block, calendar)
            | "ByReference" >> beam.GroupByKey()
            | "References" >> beam.FlatMap(_reference, layout, singleton(joined.plan))
        )
        rejected: tuple[Any, ...] = ()
        if self._config.reference.scores:
            config = self._config.for_reference()
            records = joined.plan.pipeline | "ReadReference" >> ReadRecords(config, END_OF_TIME, layout)
            files = records | "JoinReference" >> JoinLabels(config, END_OF_TIME, layout, need_slices=False)
            rejected = (records.rejected,)
            own = (
                files.blocks
                | "ToOwnReference" >> beam.MapTuple(lambda key, parcel: ((key[0], *OWN_FILES), parcel))
                | "ByOwnReference" >> beam.GroupByKey()
                | "OwnReferences" >> beam.FlatMap(_reference, layout, singleton(files.plan))
            )
            references = (references, own) | "AllReferences" >> beam.Flatten()
        by_detector = beam.pvalue.AsMultiMap(references)
        parts = (
            joined.blocks
            | "ByBlock" >> beam.GroupByKey().with_input_types(Block)
            | "Tally" >> beam.ParDo(_Tally(layout), calendar, by_detector)
            | "ByTask" >> beam.GroupByKey()
            | "Measure" >> beam.ParDo(_Measure(layout), calendar, by_detector)
        )
        return Measured(parts, references, joined.plan, joined.ledgers, rejected)
