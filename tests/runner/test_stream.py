import json
import os
import signal
import time
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from support.oracle import START, dated, messy_traffic
from support.prism import Prism
from support.prometheus import Pushgateway
from support.runs import detmon, read_metrics, run_rows, write_config

pytestmark = pytest.mark.runner

KEYS = {
    "max_delay": "30h",
    "slices": ["language", "generator"],
    "windows": {"sizes": ["24h"], "step": "12h"},
    "reference": {"first": "1d"},
    "alerts": {"rules": [{"name": "false-accusations", "metric": "fpr", "above": 0.01}]},
}


def recent_traffic(seed):
    """Simulated scores and labels, each in order of time, that ended some hours ago."""
    shift = (time.time() - START.timestamp()) // 3600 - 185
    sides = (sorted(side, key=lambda row: row["time"]) for side in messy_traffic(seed, texts=600))
    return [dated(row | {"time": row["time"] + shift} for row in side) for side in sides]


class Monitor:
    def __init__(self, folder, broker, gateway, settings=None, **keys):
        self.folder, self.broker, self.gateway, self.output = folder, broker, gateway, folder / "out"
        self.topics = {side: broker.create_topic(partitions=3) for side in ("scores", "labels")}
        kafka = {"brokers": broker.address, "timeout": "30s", "settings": settings or {}}
        sources = {side: {"kafka": kafka | {"topic": topic}} for side, topic in self.topics.items()}
        sources["labels"]["unknown"] = ["unsure"]
        publish = {"pushgateway": gateway.url}
        self.config = write_config(folder, **sources, **KEYS, **keys, poll="1s", publish=publish)
        self.sent, self.full_runs = {"scores": [], "labels": []}, {}

    def send(self, scores=(), labels=()):
        """The last partition of each topic stays idle."""
        for side, rows in (("scores", scores), ("labels", labels)):
            for partition in (0, 1):
                self.broker.send(self.topics[side], rows[partition::2], partition)
            self.sent[side] += rows

    def pushed(self, name, **wanted):
        return sum(value for labels, value in self.gateway.samples(name) if wanted.items() <= labels.items())

    def has_pushed_all(self):
        return self.pushed("detmon_records") == sum(map(len, self.sent.values()))

    def summary(self):
        return json.loads((self.output / "run.json").read_text())

    def full_run(self):
        """Over all that was sent, from files, in the embedded runner."""
        as_of, labels = self.summary()["as_of"], {"path": "labels.csv", "unknown": ["unsure"]}
        step = pd.Timestamp(as_of).ceil(KEYS["windows"]["step"])
        if step not in self.full_runs:
            self.full_runs[step] = run_rows(
                self.folder / "full", *self.sent.values(), as_of, labels=labels, **KEYS
            )
        return self.full_runs[step]

    def has_the_full_runs_table(self):
        """metrics/ follows the push by a round."""
        try:
            pd.testing.assert_frame_equal(
                read_metrics(self.output), self.full_run().metrics, rtol=0, atol=1e-9
            )
        except (AssertionError, FileNotFoundError):
            time.sleep(1)
            return False
        return True

    def assert_the_full_runs_episodes_and_counts(self):
        full, summary = self.full_run(), self.summary()
        episodes = (pd.read_parquet(output / "alerts.parquet") for output in (self.output, full.output))
        pd.testing.assert_frame_equal(*episodes)
        assert summary["scores"] == full.summary["scores"]
        assert summary["labels"]["used"] == full.summary["labels"]["used"]


@pytest.fixture
def gateway(tmp_path):
    with Pushgateway(tmp_path) as running:
        yield running


def thirds(rows):
    return [rows[len(rows) * part // 3 : len(rows) * (part + 1) // 3] for part in range(3)]


def test_records_from_kafka_end_as_the_full_runs_table_with_an_alert(tmp_path, prism, broker, gateway):
    monitor = Monitor(tmp_path, broker, gateway, {"client.id": {"env": "DETMON_TEST_CLIENT"}})
    assert "DETMON_TEST_CLIENT" not in os.environ
    with prism.streaming(monitor.config, "--join_buckets=8") as until:
        until(lambda: monitor.pushed("detmon_stream_source_up") == 2, "the first, empty snapshot")
        first, second, third = zip(*map(thirds, recent_traffic(3)), strict=True)
        monitor.send(*first)
        until(monitor.has_pushed_all, "the first third")

        gateway.stop()
        monitor.send(*second)
        until(lambda: prism.counters()["pushes_failed"], "a failed push")
        gateway.start()
        until(monitor.has_pushed_all, "the push to be made up for")

        broker.grow_topic(monitor.topics["scores"], 4)
        broker.send(monitor.topics["scores"], third[0][:5], partition=3)
        monitor.sent["scores"] += third[0][:5]
        monitor.send(third[0][5:], third[1])
        until(monitor.has_pushed_all, "the last third")
        soon = (datetime.now(UTC) + timedelta(seconds=6)).isoformat()
        monitor.send([third[0][0] | {"id": "dated in the future", "time": soon}])
        until(monitor.has_pushed_all, "a score from the future")
        until(lambda: not monitor.pushed("detmon_records", fate="future"), "its time to come")
        until(monitor.has_the_full_runs_table, "metrics/ to equal the full run's")
        until(lambda: prism.counters()["records_expired"], "expiry, though a partition is idle")
        counters = prism.counters()

    monitor.assert_the_full_runs_episodes_and_counts()
    summary = monitor.summary()
    assert "false-accusations" in {labels["rule"] for labels, _ in gateway.samples("detmon_alert_firing")}
    for side in ("scores", "labels"):
        assert {fate: counters[f"{side}_{fate}"] for fate in summary[side]} == summary[side]


def test_a_worker_killed_in_mid_stream_is_made_good_by_a_replay(tmp_path, broker, gateway):
    """Prism keeps no checkpoints, so the job is submitted anew, on the same store."""
    monitor = Monitor(tmp_path, broker, gateway)
    first, second, third = zip(*map(thirds, recent_traffic(4)), strict=True)
    inbox = tmp_path / "state" / "runner" / "inbox"
    with Prism(tmp_path / "first") as prism, prism.streaming(monitor.config, "--join_buckets=8") as until:
        monitor.send(*first)
        until(monitor.has_pushed_all, "the first third")
        before = monitor.pushed("detmon_records")
        monitor.send(*second)
        until(lambda: any(inbox.iterdir()) or monitor.pushed("detmon_records") > before, "work under way")
        os.kill(prism.worker_pid, signal.SIGKILL)

    monitor.send(*third)
    pushed = [monitor.pushed("detmon_records")]
    with Prism(tmp_path / "second") as prism, prism.streaming(monitor.config, "--join_buckets=5") as until:
        until(
            lambda: pushed.append(monitor.pushed("detmon_records")) or monitor.has_pushed_all(), "the replay"
        )
        until(monitor.has_the_full_runs_table, "metrics/ to equal the full run's")

    assert pushed == sorted(pushed)
    monitor.assert_the_full_runs_episodes_and_counts()


def test_a_missing_topic_ends_the_stream_with_a_plain_refusal(tmp_path, prism, broker):
    kafka = {"brokers": broker.address, "topic": "no-such-topic", "timeout": "30s"}

    done = detmon("stream", write_config(tmp_path, scores={"kafka": kafka}), "--", *prism.options)

    assert done.returncode == 2, done.stderr
    assert "no-such-topic" in done.stderr.splitlines()[-1]
