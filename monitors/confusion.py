"""Rates at the threshold, and class balance, from counts."""

import numpy as np

from detmon.monitors.arrays import ratio
from detmon.monitors.intervals import wilson
from detmon.monitors.records import Floats


def rates(counts: dict[str, Floats], beta: float) -> dict[str, Floats]:
    """What is undefined is NaN: precision with no flags, and everything at the threshold with no verdict."""
    tp, fp, tn, fn = (counts[name] for name in ("tp", "fp", "tn", "fn"))
    columns = {}
    for name, hits, trials in (
        ("precision", tp, tp + fp),
        ("recall", tp, tp + fn),
        ("fpr", fp, fp + tn),
        ("fnr", fn, tp + fn),
        ("prevalence", counts["positives"], counts["labelled"]),
    ):
        columns[name] = ratio(hits, trials)
        columns[f"{name}_low"], columns[f"{name}_high"] = wilson(hits, trials)
    columns["specificity"] = ratio(tn, fp + tn)
    columns["accuracy"] = ratio(tp + tn, tp + fp + tn + fn)
    columns["balanced_accuracy"] = (columns["recall"] + columns["specificity"]) / 2
    for name, lean in (("f1", 1.0), ("f_beta", beta**2)):
        columns[name] = ratio((1 + lean) * tp, (1 + lean) * tp + lean * fn + fp)
    columns["mcc"] = ratio(tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
    return columns
