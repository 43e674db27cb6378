"""A small monitor that fills every part of the report, with markup wherever a user's text goes."""

import numpy as np
import pandas as pd

from support.runs import run_config, write_config

HOSTILE = """</title></svg><script>alert(1)</script><img src="x" onerror='alert(1)'>{{7*7}}"""


def run_school(folder):
    random = np.random.default_rng(1)
    count = 3000
    day = np.sort(random.integers(1, 15, count))
    group = np.where(np.arange(count) % 100 == 0, "tiny group", random.choice([HOSTILE, "x" * 300], count))
    positive = (random.random(count) < 0.3) & (group != "tiny group")
    score = 1 / (1 + np.exp(3 - 2 * random.normal(size=count) - 5 * positive))
    texts = pd.DataFrame(
        {"time": [f"2026-03-{n:02}T23:30:00Z" for n in day], "group": group, "label": positive.astype(int)}
    )
    texts["label"] = texts["label"].where(np.arange(count) % 7 > 0)
    failing = np.where(group == "tiny group", 0.99, np.where(positive & (day > 9), score / 2, score))
    rows = pd.concat(
        [texts.assign(detector="steady", score=score), texts.assign(detector=HOSTILE, score=failing)]
    )
    rows.to_csv(folder / "scores.csv", index=False)
    entry = {
        "above": 0.5,
        "scale": "probability",
        "bands": {HOSTILE: None, "high": 0.5},
        "claim": {"recall": 0.99},
    }
    periods = [
        {"name": "week 1", "start": "2026-03-01", "end": "2026-03-08"},
        {"name": "whole term", "start": "2026-03-01", "end": "2026-03-15"},
    ]
    path = write_config(
        folder,
        name=HOSTILE,
        labels={},
        detectors={"*": [entry, {"from": "2026-03-13", "note": HOSTILE}]},
        slices=["group"],
        windows={"sizes": ["1d", "7d"], "step": "1d", "periods": periods},
        alerts={
            "rules": [{"name": HOSTILE, "metric": "recall", "below": 0.6}, {"metric": "fpr", "above": 0.2}]
        },
    )
    return run_config(path, "2026-03-15")
