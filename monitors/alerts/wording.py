"""An episode in a sentence."""

from detmon.monitors.alerts.gauges import FAILURE_RATE
from detmon.monitors.alerts.spells import Spell
from detmon.monitors.alerts.tracks import WHOLE_CODE
from detmon.monitors.times import END_OF_TIME, NO_TIME, format_duration, to_datetime

# What each metric is called, and what its size counts.
_WORDS = {
    "auc": ("AUC", "labels"),
    "precision": ("Precision", "labelled flags"),
    "recall": ("Recall", "labelled positives"),
    "fpr": ("FPR", "labelled negatives"),
    "fnr": ("FNR", "labelled positives"),
    "prevalence": ("Prevalence", "labels"),
    "prevalence_estimate": ("Estimated prevalence", "scores"),
    "flag_rate": ("The flag rate", "scores"),
    "fpr_ratio": ("FPR", "labelled negatives"),
    "score_psi": ("Score drift (PSI)", "scores"),
    "score_js": ("Score drift (Jensen-Shannon)", "scores"),
    FAILURE_RATE: ("The share of failed calls", "calls"),
}
_WEIGHTED_SHARES = ("precision", "recall", "fpr", "fnr", "prevalence")
_PLAIN_NUMBERS = ("auc", "fpr_ratio", "score_psi", "score_js")


def moment(time: int) -> str:
    when = to_datetime(time)
    return f"{when:%Y-%m-%d %H:%M}{f':{when:%S}' if when.second else ''} UTC"


def percent(share: float, digits: int = 3) -> str:
    """
    >>> percent(0.031249), percent(0.01), percent(1.0)
    ('3.12%', '1%', '100%')
    """
    return f"{float(f'{100 * share:.{digits}g}'):f}".rstrip("0").rstrip(".") + "%"


def _numbers(metric: str, *values: float) -> list[str]:
    """With as many digits as tell the first two apart."""
    for digits in range(3, 9):
        texts = [f"{n:.{digits}g}" if metric in _PLAIN_NUMBERS else percent(n, digits) for n in values]
        if texts[0] != texts[1]:
            break
    return texts


def finding(spell: Spell, window: str) -> str:
    watch, breach, firing = spell.watch, spell.strongest, spell.until == END_OF_TIME
    metric, subject = watch.rule.metric, watch.subject
    title, counted = _WORDS[metric]
    value, limit = float(breach["value"]), float(breach["limit"])
    shown, shown_limit, reference = _numbers(
        metric, value, limit, limit - watch.sign * watch.rule.condition[1]
    )

    where = f'"{subject.detector}"'
    if spell.code != WHOLE_CODE:
        where += ' on {} "{}"'.format(*subject.series[spell.code])
    if metric == "fpr_ratio":
        shown = f"{shown} times that of the rest" if value < float("inf") else "far above the rest's 0%"
    side = "above" if watch.sign > 0 else "below"
    against = f" (the reference has {reference})" if watch.rule.needs_reference else ""
    if watch.rolling:
        when = (
            f", since {moment(spell.since)}"
            if firing
            else f", from {moment(spell.since)} to {moment(spell.until)}"
        )
        length = format_duration(int(breach["end"] - breach["start"]))
        stretch = f" in the {length} to {moment(int(breach['end']))}"
    else:
        when, stretch = "" if spell.since == NO_TIME else f', in the period "{window}"', ""
    size = float(breach["size"])
    if metric in _WEIGHTED_SHARES and abs(value * size - round(value * size)) > 1e-3:  # it is no k of n
        stretch += ", weighted" if subject.plan.config.sampling == "weighted" else ", weighted by flag"
    return (
        f"{title} of {where} {'is' if firing else 'was'} {shown}, {side} the limit of {shown_limit}{against}"
        f"{when}, going by {round(size):,} {counted}{stretch}."
    )
