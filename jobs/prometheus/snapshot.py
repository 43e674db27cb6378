"""An outcome as metric families, and as Prometheus's text format."""

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version

from prometheus_client import generate_latest
from prometheus_client.core import Metric

from detmon.jobs.prometheus import names
from detmon.monitors.catalogue import WHOLE
from detmon.monitors.config import Config
from detmon.monitors.digest import LABEL_AGES, published_ends
from detmon.monitors.ledger import FATES
from detmon.monitors.outcome import Outcome
from detmon.monitors.published import omitted_series
from detmon.monitors.times import SECOND

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def snapshot_text(outcome: Outcome, extra: Iterable[Metric] = ()) -> bytes:
    """What metrics.prom holds, /metrics serves and the gateway gets."""
    return generate_latest(_Collected(families(outcome, extra)))


def families(outcome: Outcome, extra: Iterable[Metric] = ()) -> list[Metric]:
    """Every family that has a sample. `extra` is a driver's own, made by `names.X.of(...)`."""
    found = []
    for family in (*_windows(outcome), *_job(outcome), *extra):
        if family.samples:
            labelled = Metric(family.name, family.documentation, family.type)
            for sample in family.samples:
                labels = {"monitor": outcome.plan.config.name, **sample.labels}
                labelled.add_sample(sample.name, labels, sample.value)
            found.append(labelled)
    return found


def count_series(config: Config, values: Mapping[str, Mapping[str, int]]) -> int:
    """The most series that windows give, from how many values each detector has of each slice."""
    windows = config.windows
    rolling = len(windows.rolling)
    rows = rolling * len(LABEL_AGES) + len(windows.sizes) - rolling + len(windows.periods)
    cap = config.publish.max_slice_values
    published = sum(min(n, cap) for slices in values.values() for name, n in slices.items() if name != WHOLE)
    return rows * (len(values) * len(names.COLUMN) + published * len(names.SLICE_COLUMNS))


def expected_every(config: Config) -> int:
    return config.publish.expected_every or config.windows.step


@cache
def _version() -> str:
    return version("detector-monitor")


def info(config: Config) -> Metric:
    seconds = (str(math.ceil(length / SECOND)) for length in (config.windows.step, expected_every(config)))
    return names.INFO.of({(_version(), *seconds): 1})


def _windows(outcome: Outcome) -> Iterator[Metric]:
    import pandas as pd

    if not outcome.digests:
        return
    frames = []
    for digest in outcome.digests:
        rows = digest.snapshot
        omitted = omitted_series(rows, outcome.plan.config.publish.max_slice_values)
        frames.append(rows[~pd.MultiIndex.from_frame(rows[["slice", "slice_value"]]).isin(omitted)])
    rows = pd.concat(frames)
    whole = rows[rows["slice"] == WHOLE]
    for column, family in names.COLUMN.items():
        shown = rows if column in names.SLICE_COLUMNS else whole
        keys = shown[list(family.labels)].to_numpy().tolist()
        yield family.of_rows(zip(keys, shown[column].astype(float).tolist(), strict=True))


def _job(outcome: Outcome) -> Iterator[Metric]:
    plan, ledger = outcome.plan, outcome.ledger
    yield info(plan.config)
    yield names.LAST_SUCCESS.of(time.time())
    yield names.AS_OF.of(plan.as_of / SECOND)
    yield names.EXPECTED_EVERY.of(expected_every(plan.config) / SECOND)
    if plan.config.windows.rolling:
        yield names.WINDOW_END.of({age: end / SECOND for age, end in published_ends(plan).items()})
    yield names.RECORDS.of_rows(((side, f), ledger.fates[side, f]) for side in FATES for f in FATES[side])
