"""The standard job with one Evidently report per window, on an even sample of the windows.

Each row of the output carries the seconds that its window took, so the whole can be extrapolated.

    python benchmarks/rivals/evidently_windows.py FOLDER OUTPUT.parquet HOURS...
"""

import os
import sys
import time

import pandas as pd
from script import DAY, HOUR, load, series

os.environ["DO_NOT_TRACK"] = "1"


def main(folder: str, output: str, *sizes: str) -> None:
    from evidently import BinaryClassification, DataDefinition, Dataset, Report
    from evidently.metrics import FPR, Precision, Recall, RocAuc

    definition = DataDefinition(
        classification=[BinaryClassification(target="label", prediction_probas="score")]
    )
    rows = load(folder).dropna(subset="label").astype({"label": int})
    results = []
    for number, (detector, name, value, part) in enumerate(series(rows)):
        hours = int(sizes[number % len(sizes)])
        end = rows["time"].iloc[0] // DAY * DAY + 8 * DAY + 13 * number * HOUR
        started = time.perf_counter()
        window = part.loc[part["time"].between(end - hours * HOUR, end, "left"), ["label", "score"]]
        report = Report([RocAuc(), Precision(), Recall(), FPR()])
        found = report.run(Dataset.from_pandas(window.reset_index(drop=True), definition)).dict()["metrics"]
        metrics = dict(
            zip(("auc", "precision", "recall", "fpr"), (metric["value"] for metric in found), strict=True)
        )
        key = {"detector": detector, "slice": name, "slice_value": value, "hours": hours, "window_end": end}
        results.append(key | metrics | {"seconds": time.perf_counter() - started})
    pd.DataFrame(results).to_parquet(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
