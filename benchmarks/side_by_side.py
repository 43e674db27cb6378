"""detmon against today's other choices on the standard job, as whole processes, once they are seen to agree.

python benchmarks/side_by_side.py --scores 1000000 10000000
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import standard_job
import yaml
from whole_process import Cost, cost_of, cost_of_run

RIVALS = Path(__file__).parent / "rivals"
KEY = ["detector", "slice", "slice_value", "hours", "window_end"]
MOST_SCORES_FOR_SLOW_RIVALS = 1_000_000


def read_ours(folder: Path) -> pd.DataFrame:
    ours = pd.read_parquet(folder / "out/metrics")
    hours = (ours["window_end"] - ours["window_start"]) // pd.Timedelta(hours=1)
    return ours.assign(hours=hours, window_end=ours["window_end"].astype("int64")).set_index(KEY)


def check_agreement(name: str, ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    expected = {"script": len(ours), "duckdb_sql": int((ours["labelled"] > 0).sum())}.get(name, len(theirs))
    if len(theirs) != expected:
        raise SystemExit(f"{name} has {len(theirs):,} windows, where {expected:,} were expected")
    for column in theirs.columns.drop("seconds", errors="ignore"):
        if not np.allclose(ours.loc[theirs.index, column], theirs[column], rtol=0, atol=1e-9, equal_nan=True):
            raise SystemExit(f"{name} disagrees on {column}")


def compare(folder: Path, sizes: dict[str, int], rivals: list[str], repeats: int) -> dict[str, Cost]:
    config = folder / "standard.yaml"
    config.write_text(yaml.safe_dump(standard_job.config(windows={"sizes": list(sizes)})))

    def cost_of_rival(name: str) -> Cost:
        return cost_of(
            sys.executable, RIVALS / f"{name}.py", folder, folder / "theirs.parquet", *sizes.values()
        )

    costs, ours = {"detmon": cost_of_run(config)}, read_ours(folder)
    for name in rivals:
        cost, theirs = cost_of_rival(name), pd.read_parquet(folder / "theirs.parquet").set_index(KEY)
        check_agreement(name, ours, theirs)
        if "seconds" in theirs:
            rest = theirs["seconds"].median() * (len(ours) - len(theirs))
            name = f"{name}, extrapolated from {len(theirs)}"
            cost = Cost(cost.seconds + rest, cost.cpu_seconds + rest, cost.megabytes)
        costs[name] = cost

    # By turns, so that a drift in the machine's speed falls on both.
    rounds = [(costs["detmon"], costs["script"])]
    rounds += [(cost_of_run(config), cost_of_rival("script")) for _ in range(repeats - 1)]
    ratios = sorted(script.seconds / detmon.seconds for detmon, script in rounds)
    print(f"\nThe script's time over ours, by round: {', '.join(f'{ratio:.2f}' for ratio in ratios)}", end="")
    costs["detmon"], costs["script"] = (sorted(each)[repeats // 2] for each in zip(*rounds, strict=True))
    return costs


def show(title: str, costs: dict[str, Cost]) -> None:
    print(f"\n{title}")
    for name, cost in costs.items():
        print(f"  {name:<42}{cost}  x{cost.seconds / costs['detmon'].seconds:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument(
        "--repeats", type=int, default=5, help="rounds of detmon and the script with 24h windows"
    )
    arguments = parser.parse_args()
    for scores in arguments.scores:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            standard_job.write(folder, standard_job.Shape(scores))
            slow = ["duckdb_sql", "evidently_windows"] if scores <= MOST_SCORES_FOR_SLOW_RIVALS else []
            costs = compare(folder, {"24h": 24}, ["script", *slow], arguments.repeats)
            costs["decoding alone"] = cost_of(sys.executable, RIVALS / "decode.py", folder)
            show(f"{scores:,} scores, 24h windows; all agree to 1e-9", costs)
            costs = compare(folder, {"24h": 24, "7d": 168}, ["script"], 1)
            show(f"{scores:,} scores, 24h and 7d windows; both agree to 1e-9", costs)


if __name__ == "__main__":
    main()
