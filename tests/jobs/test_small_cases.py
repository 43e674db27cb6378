"""Small inputs of the kinds that monitoring tools get wrong."""

import math

import pytest
from support.oracle import at
from support.runs import run_rows


def rows(labels, scores, **columns):
    return [{"label": label, "score": score, **columns} for label, score in zip(labels, scores, strict=True)]


def test_cases_of_one_window(tmp_path):
    cases = {
        "one class": rows([0, 0, 0, 0], [0.1, 0.2, 0.1, 0.3]),
        "lower": rows([1, 1, 0, 0], [0.7, 0.8, 1.0, 1.1]),
        "off the scale": rows([0, 0, 1, 1], [1.1, 1.2, "NaN", 2.8]),
        "crowded": rows([0, 0, 1, 1], [0.991, 0.992, 0.998, 0.999]),
        "missing labels": rows([0, 1, None, None], [0.1, 0.9, 0.8, 0.2]),
        "none in twenty": rows([0] * 20, [0.1] * 20),
        "tiny p-values": rows([1, 1, 0, 0], [9e-177, 8e-176, 1e-170, 1e-100]),
        "no verdict": rows([0, 1], [0.1, 0.9]),
    }
    result = run_rows(
        tmp_path,
        [row | {"detector": name, "genre": None} for name, case in cases.items() for row in case],
        detectors={
            "*": {"above": 0.5},
            "lower": {"below": 0.9},
            "tiny p-values": {"at_most": 8e-176},
            "no verdict": {"direction": "higher"},
        },
        slices=["genre"],
        alerts={"rules": [{"metric": "auc", "below": 0.9}]},
    )
    nan = math.nan
    for detector, expected in {
        "one class": {
            "tn": 4,
            "fpr": 0,
            "auc": nan,
            "recall": nan,
            "precision": nan,
            "average_precision": nan,
        },
        "lower": {"auc": 1, "recall": 1},
        "off the scale": {"auc": 1, "failed": 1, "scored": 3, "labelled": 3},
        "crowded": {"auc": 1},
        "missing labels": {"auc": 1, "label_coverage": 0.5},
        "none in twenty": {"fpr": 0, "fpr_low": 0, "fpr_high": 0.161},
        "tiny p-values": {"auc": 1, "recall": 1, "fpr": 0},
        "no verdict": {"auc": 1, "prevalence": 0.5, "flagged": nan, "tp": nan, "fpr": nan, "flag_rate": nan},
    }.items():
        for found in (
            result.row(detector=detector),
            result.row(detector=detector, slice="genre", slice_value="(none)"),
        ):
            assert {name: found[name] for name in expected} == pytest.approx(expected, abs=5e-4, nan_ok=True)
    assert not [episode for episode in result.outcome.episodes if episode.metric == "auc"]


def test_recall_falls_as_the_threshold_rises(tmp_path):
    groups = [(1, 0.99, 200), (1, 0.9, 400), (1, 0.6, 200), (1, 0.2, 100)]
    groups += [(0, 0.99, 10), (0, 0.9, 90), (0, 0.6, 400), (0, 0.2, 8600)]
    texts = [{"label": label, "score": score} for label, score, count in groups for _ in range(count)]
    thresholds = {"a": {"above": 0.5}, "b": {"above": 0.8}, "c": {"above": 0.95}}

    found = run_rows(
        tmp_path, [row | {"detector": name} for name in thresholds for row in texts], detectors=thresholds
    ).rows()

    assert set(zip(found["positives"], found["negatives"], strict=True)) == {(900, 9100)}
    assert list(zip(found["tp"], found["fp"], strict=True)) == [(800, 500), (600, 100), (200, 10)]
    assert found["recall"].round(2).tolist() == [0.89, 0.67, 0.22]


def test_drift_does_not_follow_sample_size(tmp_path):
    day_one, day_two = list(range(10)) * 20, list(range(10)) * 10 + [8, 9] * 50
    scores = [
        {"detector": name, "time": at(hours), "score": score}
        for name, times in (("few", 1), ("many", 100))
        for hours, day in ((0, day_one), (24, day_two))
        for score in day * times
    ]
    result = run_rows(tmp_path, scores, windows={"sizes": ["1d"], "step": "1d"}, reference={"first": "1d"})

    few, many = (result.row(detector=name, window_end="2026-01-03") for name in ("few", "many"))
    assert many["score_psi"] == pytest.approx(8 * 0.05 * math.log(2) + 2 * 0.2 * math.log(3), rel=1e-3)
    assert few["score_psi"] == pytest.approx(many["score_psi"], rel=0.06)
    assert few["score_js"] == pytest.approx(many["score_js"], abs=1e-12)


def test_auc_is_of_the_whole_window_not_a_mean_of_its_parts(tmp_path):
    scores = rows([0, 1], [0.1, 0.2], time=at(0)) + rows([0, 1], [0.8, 0.9], time=at(1))
    assert run_rows(tmp_path, scores, windows={"sizes": ["2h"]}).rows()["auc"].tolist() == [1, 0.75, 1]


def test_a_late_label_revises_the_windows_of_its_score(tmp_path):
    scores, labels = (
        [{"id": "a", "time": at(1), "score": 0.9}],
        [{"id": "a", "time": at(121), "label": "human"}],
    )
    windows = {"sizes": ["1d"], "step": "1d"}

    before = run_rows(tmp_path, scores, labels, at(121), windows=windows)
    assert (before.row()["labelled"], before.summary["labels"]["future"]) == (0, 1)
    assert (
        run_rows(tmp_path, scores, labels, at(122), windows=windows).row(window_end="2026-01-02")["fp"] == 1
    )
