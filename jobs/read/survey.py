"""Questions that one batch can't answer, put to the rest of its file and source.

So the answer is the same wherever the files were cut. Clean input never asks.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pyarrow.compute as pc

from detmon.jobs.read.cells import as_text
from detmon.jobs.read.files import File, NotWholeError, list_files
from detmon.jobs.read.formats import Kind, read_raw
from detmon.jobs.read.moments import orders_shown
from detmon.jobs.read.plan import Need, Plan
from detmon.jobs.read.raw import Raw
from detmon.monitors.errors import InputError

_NAMES_SHOWN = 40


def _batches(plan: Plan, path: str, headers_only: bool = False) -> Iterator[Raw]:
    with suppress(NotWholeError):
        for kind, raw in read_raw(plan, path):
            yield raw
            if headers_only and kind not in ("json", "jsonl"):
                return


@lru_cache(maxsize=256)
def _answers(source: str, files: tuple[File, ...]) -> dict[Any, Any]:
    """What is known of a source, for as long as its files stay as they are."""
    return {}


def _known(plan: Plan) -> tuple[list[File], dict[Any, Any]]:
    if "files" not in plan.memo:
        files = list_files(plan.config, plan.side, plan.index, missing_ok=True)
        plan.memo["files"] = files, _answers(f"{plan.source!r}{plan.wanted}", tuple(files))
    return plan.memo["files"]  # type: ignore[return-value]


def _source_has(plan: Plan, names: tuple[str, ...]) -> bool:
    files, answers = _known(plan)
    if names not in answers:
        # A new column is likeliest in the last file.
        batches = (raw for file in reversed(files) for raw in _batches(plan, file.path, headers_only=True))
        answers[names] = any(name in raw.columns for raw in batches for name in names)
    return bool(answers[names])


def _is_excused(plan: Plan, need: Need, kind: Kind, raw: Raw) -> bool:
    """Whether a column may be missing here. JSON has no header, so there any field may be."""
    is_json = kind in ("json", "jsonl")
    if need.in_every_file and not is_json:
        return False
    if is_json and need.cure.endswith("scores.failed"):
        return True  # no call has failed yet
    if (
        plan.side == "scores"
        and need is plan.needs[0]
        and any(name in raw.columns for name in plan.mapping.failed)
    ):
        return _source_has(plan, need.names) or plan.mapping.is_preset
    others = range(len(plan.config.scores)) if "labels.columns" in need.cure else ()
    plans = [plan, *(Plan(plan.config, "scores", index) for index in others if index != plan.index)]
    return any(each.source.kafka or _source_has(each, need.names) for each in plans)


def check_columns(plan: Plan, kind: Kind, raw: Raw) -> None:
    if not len(raw.places) and (plan.side == "labels" or not raw.found) and not (raw.broken and raw.found):
        return
    for need in plan.needs:
        if not any(name in raw.columns for name in need.names) and not _is_excused(plan, need, kind, raw):
            found = [name if len(name) < 60 else f"{name[:60]}…" for name in raw.found[:_NAMES_SHOWN]]
            more = f", and {len(raw.found) - len(found)} more" if len(raw.found) > len(found) else ""
            problem = f'no column "{need.names[0]}". Found: {", ".join(found) or "none"}{more}'
            raise InputError(f"{raw.origin}: {problem}.\n{need.cure}.")
    if kind in ("json", "jsonl"):
        _add_optional(plan, raw)


def _add_optional(plan: Plan, raw: Raw) -> None:
    """A record that lacks an id, time or detector that its source has is as one where that is empty."""
    import pyarrow as pa

    columns = plan.source.columns
    for name in (columns.id, columns.time, getattr(columns, "detector", "")):
        if name in plan.wanted and name not in raw.columns and name in _first_columns(plan, raw.origin):
            raw.columns[name] = pa.nulls(len(raw.places), pa.string())


def _first_columns(plan: Plan, path: str) -> set[str]:
    key = f"first:{path}"
    if key not in plan.memo:
        first = next(read_raw(plan, path), None)
        plan.memo[key] = set(first[1].columns) if first else set()
    return plan.memo[key]  # type: ignore[return-value]


def date_order(plan: Plan, path: str) -> str | None:
    """The one order that this file's dates show; or if they show none, that of the source's other files."""
    files, answers = _known(plan)

    def shown_in(path: str) -> set[str]:
        if ("order", path) not in answers:
            name = plan.source.columns.time
            columns = (raw.columns[name] for raw in _batches(plan, path) if name in raw.columns)
            dates = (
                pc.unique(pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(as_text(column)), 0, 10))
                for column in columns
            )
            starts = {
                value.split(" ")[0].split("T")[0].rstrip(",")
                for each in dates
                for value in each.drop_null().to_pylist()
            }
            answers["order", path] = orders_shown(starts)
        return set(answers["order", path])

    orders = shown_in(path)
    if not orders:
        if "order" not in answers:
            answers["order"] = set().union(*(shown_in(file.path) for file in files))
        orders = set(answers["order"])
    return orders.pop() if len(orders) == 1 else None
