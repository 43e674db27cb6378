"""Figures that the authors of real detector studies published, from their own scores."""

import shutil

import pandas as pd
import pytest
from support.needs import ROOT, real_data
from support.runs import run_config, write_config


def run_table(folder, name, **keys):
    keys = {"scores": {"path": str(real_data(name))}, "labels": {}, "windows": {"sizes": ["all"]}} | keys
    return run_config(write_config(folder, **keys))


def test_the_liang_example_gives_the_published_false_positive_rate(tmp_path):
    shutil.copy(real_data("liang2023/detectors.csv"), tmp_path)
    result = run_config(shutil.copy(ROOT / "config/examples/liang-2023.yaml", tmp_path))

    non_native = result.rows(slice="native", slice_value="No").set_index("detector")
    assert (non_native["fp"].sum(), non_native["negatives"].sum()) == (390, 637)
    assert f"{non_native['fpr'].mean():.2%}" == "61.22%"

    whole = result.rows().set_index("detector")
    published = pd.read_csv(real_data("liang2023/reference.csv")).set_index("detector").loc[whole.index]
    for column in ("tp", "fp", "fn", "tn", "auc", "average_precision", "fpr"):
        assert whole[column].tolist() == pytest.approx(published[column].tolist(), abs=1e-9)
    delong = (published["delong_hi"] - published["delong_lo"]) / 2 / 1.96
    assert whole["auc_se"].tolist() == pytest.approx(delong.tolist(), abs=1e-6)


@pytest.mark.parametrize(("study", "count"), [("fast_detect_gpt", 90), ("glimpse", 81)])
def test_published_aucs(tmp_path, study, count):
    result = run_table(tmp_path, f"{study}/scores.csv", slices=[["dataset", "generator"]], target_fpr=0.05)

    found = result.rows(slice="dataset,generator").set_index(["detector", "slice_value"])
    published = pd.read_csv(real_data(f"{study}/reference.csv"))
    assert len(published) == len(found) == count
    for row in published.itertuples():
        ours = found.loc[row.detector, f"{row.dataset},{row.generator}"]
        assert ours["auc"] == pytest.approx(row.published_roc_auc, abs=1e-9)
        assert ours["average_precision"] == pytest.approx(row.sklearn_average_precision, abs=1e-9)


@pytest.mark.parametrize(("target", "column"), [(0.001, "0p1pct"), (0.01, "1pct")])
def test_published_watermark_recall(tmp_path, target, column):
    table = real_data("watermark/scores.csv")
    kinds = sorted(set(pd.read_csv(table)["kind"]) - {"human"})
    result = run_table(
        tmp_path,
        "watermark/scores.csv",
        scores={"path": str(table), "where": {"kind": kinds}},
        detectors={"*": {"direction": "higher"}, "EXP": {"direction": "lower"}},
        slices=["language"],
        target_fpr=target,
    )

    found = result.rows(slice="language").set_index(["detector", "slice_value"])
    published = pd.read_csv(real_data("watermark/reference.csv"))
    assert len(published) == len(found) == 16
    for row in published.to_dict("records"):
        ours = found.loc[row["detector"], row["language"]]
        assert ours["recall_at_fpr"] == pytest.approx(row[f"published_tpr_at_{column}"], abs=1e-9), row
        assert ours["auc"] == pytest.approx(row["sklearn_auc"], abs=1e-9)


def test_translation_defeats_the_watermark(tmp_path):
    result = run_table(tmp_path, "watermark/kgw_attack.csv", slices=["attack"])
    aucs = result.rows(slice="attack").set_index("slice_value")["auc"]
    assert (round(aucs["none"], 4), round(aucs["translation"], 3)) == (0.9999, 0.585)


def test_pangram_and_its_rivals_on_short_texts(tmp_path):
    whole = run_table(tmp_path, "jabarian_imas2025/scores.csv").rows().set_index("detector")
    aucs = whole["auc"].round(4)
    assert (aucs["pangram"], aucs["gptzero"], aucs.filter(like="roberta").item()) == (0.9991, 0.9688, 0.5928)
    assert (whole.loc["originality", "failed"], whole.loc["originality", "scored"]) == (381, 5)
