"""What weights, selected labels, calibration, bands and a claim add to the standard job's time.

python benchmarks/weighting_cost.py --scores 1000000 --repeats 5
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import standard_job
import yaml

DECLARED = {
    "above": 0.5,
    "scale": "probability",
    "bands": {"very unlikely": None, "unlikely": 0.1, "unclear": 0.45, "possibly": 0.9, "likely": 0.98},
    "claim": {"recall": 0.85, "fpr": 0.01, "at": 0.88},
}
APPEALS = {"path": "appeals", "sampling": "selected"}
VARIANTS = {
    "standard": {},
    **{
        f"{source['sampling']}, all on": {"labels": [source, APPEALS], "detectors": {"*": DECLARED}}
        for source in (
            {"path": "labels", "sampling": "by_flag"},
            {"path": "weighted", "sampling": "weighted", "columns": {"weight": "weight"}},
        )
    },
}


def write_input(folder: Path, scores: int) -> None:
    standard_job.write(folder, standard_job.Shape(scores))
    random = np.random.default_rng(0)
    for path in sorted((folder / "labels").iterdir()):
        labels = pq.read_table(path)
        weighted = labels.append_column("weight", [random.uniform(1, 6, labels.num_rows)])
        standard_job.write_table(weighted, folder / "weighted" / path.name)
        standard_job.write_table(labels.slice(0, labels.num_rows // 100), folder / "appeals" / path.name)


def seconds(config: Path) -> tuple[float, float]:
    """By the clock, and of CPU."""

    def now() -> np.ndarray:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    start = now()
    command = [Path(sys.executable).parent / "detmon", "run", config, "--as-of", standard_job.AS_OF]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return tuple(now() - start)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    runs: dict[str, list] = {name: [] for name in VARIANTS}
    with tempfile.TemporaryDirectory() as scratch:
        write_input(Path(scratch), arguments.scores)
        config = Path(scratch) / "variant.yaml"
        for name, changes in list(VARIANTS.items()) * arguments.repeats:
            config.write_text(yaml.safe_dump(standard_job.config(**changes)))
            runs[name].append(seconds(config))
    for name, own in runs.items():
        # A shared machine's speed drifts, so each run is held against the standard one of its own round.
        cost, more = np.median(own, axis=0), np.median(np.divide(own, runs["standard"]), axis=0) - 1
        print(f"{name:17} {cost[0]:6.2f} s ({more[0]:+.0%})  {cost[1]:6.2f} CPU s ({more[1]:+.0%})")
