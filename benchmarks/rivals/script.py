"""The standard job as a pandas and NumPy script: six metrics, with no validation, intervals or alerts.

python benchmarks/rivals/script.py FOLDER OUTPUT.parquet HOURS...
"""

import sys

import numpy as np
import pandas as pd

HOUR = 3_600_000_000
DAY = 24 * HOUR


def load(folder: str) -> pd.DataFrame:
    scores = pd.read_parquet(f"{folder}/scores", read_dictionary=["detector", "language", "genre"])
    labels = pd.read_parquet(f"{folder}/labels", columns=["id", "label"])
    rows = scores.merge(labels, on="id", how="left").drop(columns="id")
    rows["time"] = rows["time"].astype("int64")
    return rows.sort_values("time", kind="stable")


def series(rows: pd.DataFrame):
    for detector, own in rows.groupby("detector", observed=True):
        yield detector, "all", "all", own
        for name in ("language", "genre"):
            for value, part in own.groupby(name, observed=True):
                yield detector, name, value, part


def auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    if not len(positives) or not len(negatives):
        return np.nan
    negatives = np.sort(negatives)
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return beaten.sum() / (2 * len(positives) * len(negatives))


def psi(counts: np.ndarray, reference: np.ndarray) -> float:
    now, then = (counts + 0.5) / (counts + 0.5).sum(), (reference + 0.5) / (reference + 0.5).sum()
    return ((now - then) * np.log(now / then)).sum()


def share(part: int, whole: int) -> float:
    return part / whole if whole else np.nan


def windows(rows: pd.DataFrame, hours: int, reference_end: int):
    time, score, label = (rows[name].to_numpy() for name in ("time", "score", "label"))
    in_reference = np.searchsorted(time, reference_end)
    bins = np.searchsorted(
        np.quantile(score[:in_reference], np.arange(1, 10) / 10, method="inverted_cdf"), score
    )
    reference = np.bincount(bins[:in_reference], minlength=10)
    ends = np.arange(time[0] // HOUR + 1, time[-1] // HOUR + hours + 1) * HOUR
    for end, lo, hi in zip(
        ends, np.searchsorted(time, ends - hours * HOUR), np.searchsorted(time, ends), strict=True
    ):
        if lo == hi:
            continue
        positives, negatives = score[lo:hi][label[lo:hi] == 1], score[lo:hi][label[lo:hi] == 0]
        tp, fp = np.count_nonzero(positives > 0.5), np.count_nonzero(negatives > 0.5)
        yield {
            "window_end": end,
            "auc": auc(positives, negatives),
            "precision": share(tp, tp + fp),
            "recall": share(tp, len(positives)),
            "fpr": share(fp, len(negatives)),
            "prevalence": share(len(positives), len(positives) + len(negatives)),
            "score_psi": psi(np.bincount(bins[lo:hi], minlength=10), reference)
            if end >= reference_end
            else np.nan,
        }


def main(folder: str, output: str, *sizes: str) -> None:
    rows = load(folder)
    reference_end = rows["time"].iloc[0] // DAY * DAY + 7 * DAY
    results = [
        {"detector": detector, "slice": name, "slice_value": value, "hours": hours, **metrics}
        for detector, name, value, part in series(rows)
        for hours in map(int, sizes)
        for metrics in windows(part, hours, reference_end)
    ]
    pd.DataFrame(results).to_parquet(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
