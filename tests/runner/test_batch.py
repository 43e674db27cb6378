import pandas as pd
import pytest
from support.oracle import at, dated, messy_traffic
from support.runs import detmon, read_metrics, run_config, write_config, write_csv

pytestmark = pytest.mark.runner


def write_monitor(folder):
    scores, labels = map(dated, messy_traffic(1, texts=600))
    for part in range(3):
        write_csv(folder / "scores" / f"{part}.csv", scores[part::3])
    write_csv(folder / "labels.csv", [*labels, labels[0] | {"label": "no such word"}])
    for side, rows in zip(("scores", "labels"), messy_traffic(2), strict=True):
        write_csv(folder / f"reference-{side}.csv", dated(rows))
    return write_config(
        folder,
        scores={"path": "scores"},
        labels={"path": "labels.csv", "unknown": ["unsure"]},
        max_delay="30h",
        slices=["language", "generator"],
        windows={"sizes": ["24h", "all"], "step": "6h"},
        reference={
            "scores": {"path": "reference-scores.csv"},
            "labels": {"path": "reference-labels.csv", "unknown": ["unsure"]},
        },
        alerts={"rules": [{"metric": "fpr", "above": 0.01}]},
    )


def test_the_batch_job_equals_the_embedded_one(tmp_path, prism):
    folder = tmp_path / "monitor"
    config = write_monitor(folder)
    embedded = run_config(config, at(150)).output.rename(folder / "embedded")

    # The config's paths are relative, and the workers have another working folder.
    done = detmon("run", config.name, "--as-of", at(150), "--", *prism.options, cwd=folder)

    assert done.returncode == 0, done.stderr
    assert "pipeline done" in prism.log.read_text()
    output, alerts = folder / "out", pd.read_parquet(embedded / "alerts.parquet")
    pd.testing.assert_frame_equal(read_metrics(output), read_metrics(embedded), rtol=0, atol=1e-9)
    assert len(alerts)
    pd.testing.assert_frame_equal(pd.read_parquet(output / "alerts.parquet"), alerts)
    assert (output / "run.json").read_text() == (embedded / "run.json").read_text()
    assert (output / "rejected.jsonl").read_text().count("no such word") >= 1


def test_bad_input_found_by_a_worker_is_a_plain_refusal(tmp_path, prism):
    write_csv(tmp_path / "scores.csv", [{"id": "a", "time": at(0), "score": "high"}])

    done = detmon("run", write_config(tmp_path), "--", *prism.options)

    assert done.returncode == 2, done.stderr
    assert "line 2" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()
