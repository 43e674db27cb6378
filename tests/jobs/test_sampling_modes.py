import shutil

import numpy as np
import pytest
from support.needs import ROOT
from support.runs import run_config, run_rows, write_csv

SCORES = [{"id": n, "score": 0.9 if n < 20 else 0.1} for n in range(100)]


def test_selected_labels_stand_beside_an_audit_and_feed_no_rate(tmp_path):
    write_csv(tmp_path / "appeals.csv", [{"id": n, "label": int(n < 3)} for n in (*range(10), 50)])
    audit = [{"id": n, "label": int(n <= 20)} for n in range(0, 100, 5)]
    sources = [{"path": "labels.csv"}, {"path": "appeals.csv", "sampling": "selected"}]
    row = run_rows(tmp_path, SCORES, audit, labels=sources).row()
    names = ("reviewed", "reviewed_positives", "reviewed_flags", "upheld_flags", "upheld_rate")
    assert [row[name] for name in names] == [11, 3, 10, 3, 0.3]
    assert [row[name] for name in ("labelled", "precision", "fpr", "recall")] == [20, 1, 0, 0.8]


def test_selected_labels_alone_give_no_rate(tmp_path):
    appeals = [{"id": n, "label": n % 2} for n in range(30)]
    result = run_rows(tmp_path, SCORES, appeals, labels={"path": "labels.csv", "sampling": "selected"})
    row = result.row()
    assert row["upheld_rate"] == 0.5
    assert np.isnan(
        [row[name] for name in ("precision", "fpr", "auc", "prevalence", "wrongly_flagged")]
    ).all()
    assert [notice.kind for notice in result.outcome.result_notices] == ["selected_only"]


def test_bad_weights_reject_their_row(tmp_path):
    weights = {0: 1, 50: 9, 51: 0, 52: -1, 53: "", 54: "inf", 55: "heavy"}
    labels = [{"id": n, "label": 0, "w": weight} for n, weight in weights.items()]
    source = {"path": "labels.csv", "sampling": "weighted", "columns": {"weight": "w"}}
    result = run_rows(tmp_path, SCORES, labels, labels=source)
    assert (result.summary["labels"]["rejected"], result.row()["fpr"]) == (5, pytest.approx(0.1))


def test_old_texts_give_an_fpr_with_no_labelling(tmp_path):
    rows = [
        {"id": n, "detector": "d", "score": 0.9 if n < 20 else 0.1, "language": "es" if n < 100 else "en"}
        for n in range(500)
    ]
    write_csv(tmp_path / "old-texts.csv", [row | {"origin": "archive"} for row in rows])
    result = run_config(shutil.copy(ROOT / "config/examples/known-human.yaml", tmp_path))
    assert result.row()["fpr"] == 0.04
    assert np.isnan(result.row()["auc"])
    assert result.row(slice="language", slice_value="es")["fpr_ratio_low"] > 10
    assert result.outcome.firing
