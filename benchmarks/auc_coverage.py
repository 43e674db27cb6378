"""How often the AUC's 95% interval covers the truth: near 1, with few labels, and with evading positives.

python benchmarks/auc_coverage.py --trials 2000
"""

import argparse

import numpy as np
from scipy.special import ndtri
from simulated_windows import World, hourly_plan, joined_rows, judge, measure, show


def _normal(auc: float, **changes: float) -> World:
    return World(mean=float(np.sqrt(2) * ndtri(auc)), **changes)


WORLDS = {
    **{f"normal, AUC {auc}": _normal(auc) for auc in (0.6, 0.9, 0.99, 0.999)},
    **{f"{share:.0%} score like negatives": _normal(0.9999, evading=share) for share in (0.01, 0.05, 0.2)},
    **{
        f"{share:.1%} score below all negatives": _normal(0.9999, evading=share, evading_mean=-6)
        for share in (0.01, 0.02, 0.026, 0.1)
    },
}
SIZES = ((5, 5), (10, 100), (30, 30), (30, 300), (100, 20), (100, 900), (300, 300))
"""Positives and negatives."""


def coverage(world: World, positives: int, negatives: int, trials: int, seed: int = 0) -> dict[str, float]:
    positive = np.tile(np.arange(positives + negatives) < positives, trials)
    scores = world.scores(np.random.default_rng(seed), positive)
    rows = joined_rows(scores, positive, np.ones(len(scores), bool), positives + negatives)
    return judge(measure(hourly_plan(), rows), "auc", world.truth["auc"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    results = {
        name: {f"{size[0]}/{size[1]}": coverage(world, *size, trials) for size in SIZES}
        for name, world in WORLDS.items()
    }
    for figure in ("coverage", "width"):
        show(
            f"The interval's {figure}, by positives/negatives",
            [{"scores": name} | {size: row[size][figure] for size in row} for name, row in results.items()],
        )
