"""ROC and precision-recall curves, from labelled scores that each carry their weight."""

from dataclasses import dataclass, replace

import numpy as np

from detmon.monitors.arrays import ratio, run_starts
from detmon.monitors.config.sources import Sampling
from detmon.monitors.intervals import Mass
from detmon.monitors.records import Floats, Ints
from detmon.monitors.tally import Labelled
from detmon.monitors.weights import KINDS, Counts, Sample, kinds_of, weight_columns


def sample_of(sampling: Sampling, labelled: Labelled, traffic: Counts) -> Sample:
    """One window, from its labelled scores, and its `scored`, `decided` and `flagged`."""
    kinds = kinds_of(labelled)

    def by_kind(terms: Floats | None) -> Floats:
        return np.bincount(kinds, terms, KINDS).astype(float)[:, None]

    sums = weight_columns(by_kind(None), by_kind(None))
    counts = {name.removeprefix("w_"): sums[name] for name in sums if name.startswith("w_")}
    if labelled.weight is not None:
        counts |= weight_columns(by_kind(labelled.weight), by_kind(labelled.weight**2))
    return Sample(sampling, {**traffic, **counts})


def weights_of(labelled: Labelled, sample: Sample) -> Floats:
    """The weight of each labelled score of a window that is complete."""
    factors = sample.factors[:, 0].take(labelled.flag + 1)
    return factors if labelled.weight is None else factors * labelled.weight


@dataclass(frozen=True)
class Curve:
    """What is flagged at or above each distinct score, the highest first."""

    score: Floats
    tp: Floats
    fp: Floats
    tp_squares: Floats
    fp_squares: Floats

    @staticmethod
    def of(labelled: Labelled, weights: Floats) -> "Curve":
        order = np.argsort(-labelled.score)
        scores, weights = labelled.score.take(order), weights.take(order)
        ends = np.flatnonzero(np.roll(run_starts(scores), -1))
        positives = weights * labelled.positive.take(order)
        negatives = weights - positives
        sums = (np.cumsum(terms).take(ends) for terms in (positives, negatives, positives**2, negatives**2))
        return Curve(scores.take(ends), *sums)

    @property
    def recall(self) -> Floats:
        return ratio(self.tp, self.tp[-1])

    @property
    def fpr(self) -> Floats:
        return ratio(self.fp, self.fp[-1])

    def masses(self, points: Ints | slice = slice(None)) -> dict[str, Mass]:
        """Of tp, fp, tn and fn, at these points."""
        sums, squares = self.tp + self.fp, self.tp_squares + self.fp_squares
        above = squares[points] / sums[points]
        below = ratio(squares[-1] - squares[points], sums[-1] - sums[points])
        below = np.where(np.isnan(below), above, below)
        masses = {}
        for hits, misses, total, variance in (
            ("tp", "fn", self.tp, self.tp_squares),
            ("fp", "tn", self.fp, self.fp_squares),
        ):
            masses[hits] = Mass(total[points], variance[points], above)
            masses[misses] = Mass(total[-1] - total[points], variance[-1] - variance[points], below)
        return masses

    def landmarks(self, most: int) -> Ints:
        """Points spread evenly along the curve, and more closely at low FPR, where thresholds lie."""
        if len(self.score) <= most:
            return np.arange(len(self.score))
        fpr, recall = np.nan_to_num(self.fpr), np.nan_to_num(self.recall)
        along = fpr + recall + np.log1p(1e4 * fpr) / np.log1p(1e4)
        found = np.searchsorted(along, np.linspace(0, along[-1], most - 1))
        return np.union1d(found, len(along) - 1)


def flagged_at(labelled: Labelled, weights: Floats, threshold: float) -> Sample:
    """One window as it would be with flags at or above another turned score, keeping its weights."""
    again = replace(labelled, flag=(labelled.score >= threshold).astype(np.int8), weight=weights)
    count, flags = np.array([float(len(weights))]), np.array([float(again.flag.sum())])
    return sample_of("weighted", again, {"scored": count, "decided": count, "flagged": flags})
