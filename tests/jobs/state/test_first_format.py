"""A state that the first release wrote, from simulated records, must open in every later one.

Never make the fixture anew: add another beside it when the format changes.
"""

import shutil
from pathlib import Path

import pandas as pd
from support.increments import Monitor, label, score
from support.oracle import at
from support.runs import KEY, read_metrics

FIXTURE = Path(__file__).parent / "format-1"
KEYS = {
    "keep": "2d",
    "slices": ["generator"],
    "windows": {"sizes": ["2h"], "step": "1h", "periods": [{"name": "term", "start": at(0), "end": at(48)}]},
    "reference": {"scores": {"path": "reference.jsonl"}},
}
# Frozen windows lack what later releases add.
COLUMNS = [*KEY, "scored", "failed", "labelled", "tp", "fp", "auc", "flag_rate_shift", "score_psi"]


def test_it_opens_and_goes_on(tmp_path):
    monitor = Monitor(shutil.copytree(FIXTURE, tmp_path / "monitor"), **KEYS)
    (monitor.folder / "stored").rename(monitor.state)
    manifest = monitor.manifest
    assert manifest.detectors["a"].spans
    assert manifest.detectors["a"].periods

    monitor.add([score("new", 1003), score("recent3", 1002)], [label("recent1", 1004, "human")])
    full = monitor.full(1010)
    (monitor.folder / "reference.jsonl").unlink()
    outcome = monitor.run(1010)

    found, expected = (read_metrics(monitor.folder / name)[COLUMNS] for name in ("out", "full"))
    pd.testing.assert_frame_equal(found, expected)
    assert outcome.ledger.fates == full.ledger.fates
    assert outcome.ledger.counts("scores")["read"] == 29
    assert "oops" in (monitor.output / "rejected.jsonl").read_text()
