"""Publish an outcome: every output but metrics/ and rejected.jsonl, which each driver writes as it goes."""

import json

from detmon.jobs import storage
from detmon.monitors.outcome import Outcome
from detmon.monitors.times import format_time


def publish(outcome: Outcome) -> None:
    storage.write(storage.join(outcome.plan.config.output, "run.json"), run_json(outcome))


def run_json(outcome: Outcome) -> str:
    summary = {
        "as_of": format_time(outcome.plan.as_of),
        "name": outcome.plan.config.name,
        "scores": outcome.ledger.counts("scores"),
        "labels": outcome.ledger.counts("labels"),
        "notices": outcome.notices,
    }
    return json.dumps(summary, indent=2) + "\n"
