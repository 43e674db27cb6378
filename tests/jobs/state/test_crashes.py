"""SIGKILL at any moment loses nothing, and counts nothing twice."""

import itertools
import shutil

import numpy as np
import pytest
from support.crashes import Crasher
from support.increments import Monitor, assert_same_metrics, cut, label, score
from support.oracle import messy_traffic

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def crasher():
    with Crasher() as running:
        yield running


def test_killed_at_each_step_of_a_commit_that_expires_rows(crasher, tmp_path):
    keys = {
        "keep": "1d",
        "slices": [],
        "reference": {"first": "1h"},
        "windows": {"sizes": ["1h"], "step": "1h"},
    }
    start = Monitor(tmp_path / "start", **keys)
    start.add([score(f"t{day}-{n}", 24 * day) for day in (0, 1) for n in range(12)], [label("t1-0", 25)]).run(
        30
    )
    start.add([score("new", 1000), score("t1-1", 23), score("bad", 1000, "oops")], [label("new", 1001)])
    full = start.full(1002)
    for step in itertools.count():
        monitor = Monitor(shutil.copytree(start.folder, tmp_path / str(step)), **keys)
        killed = crasher.run(monitor.write_config(), 1002, step=step)
        outcome = monitor.run(1002)
        assert outcome.ledger.fates == full.ledger.fates
        assert_same_metrics(monitor.output, start.folder / "full")
        assert len((monitor.output / "rejected.jsonl").read_text().splitlines()) == 1
        assert len(list((monitor.state / "tables").iterdir())) == len(list(monitor.manifest.segments()))
        if not killed:
            break
    assert step > 10
    assert monitor.manifest.detectors["a"].spans


def test_killed_at_random_moments(crasher, tmp_path):
    random, (scores, labels), kills = np.random.default_rng(0), messy_traffic(2), 0
    monitor = Monitor(tmp_path)
    for number, parts in enumerate(zip(cut(scores, 12, random), cut(labels, 12, random), strict=True)):
        config = monitor.add(*parts, name=f"{number % 3}.jsonl").write_config()
        kills += crasher.run(config, 15 * (number + 1), cpu_seconds=random.uniform(0.05, 1), rows=150)
    assert kills >= 3
    monitor.assert_equals_full(monitor.run(200), 200)


def test_a_killed_rebuild_leaves_the_old_state(crasher, tmp_path):
    monitor = Monitor(tmp_path).add(*messy_traffic(0))
    monitor.run(200)
    before = monitor.manifest
    assert crasher.run(monitor.write_config(max_delay="1h"), 200, step=20, rows=100, rebuild=True)
    assert monitor.manifest == before
    shutil.rmtree(monitor.state / "cache")
    monitor.assert_equals_full(monitor.run(200), 200)
