"""Judge every rule on one detector. The result depends on its measurements, the config and the as-of time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from detmon.monitors.alerts import gauges
from detmon.monitors.alerts.budget import HEALTH_SHARE
from detmon.monitors.alerts.causes import causes
from detmon.monitors.alerts.episodes import FIRING, OK, STATE_COLUMNS, TOO_FEW, Episode
from detmon.monitors.alerts.health import failed_calls_rule
from detmon.monitors.alerts.spells import Spell, is_retired, spells
from detmon.monitors.alerts.subject import Subject
from detmon.monitors.alerts.tracks import WHOLE_CODE
from detmon.monitors.alerts.watch import Watch
from detmon.monitors.alerts.wording import finding
from detmon.monitors.config.alerts import Rule
from detmon.monitors.config.windows import Windows
from detmon.monitors.times import END_OF_TIME

State = tuple[str, ...]


def judge(subject: Subject, series_count: int, label_delay: int) -> tuple[list[Episode], pd.DataFrame]:
    """The episodes and the present states. All detectors together have `series_count` series."""
    alerts, windows = subject.plan.config.alerts, subject.plan.config.windows
    rate = alerts.false_alarm_rate * subject.series_count / max(series_count, subject.series_count)
    rules = [
        (rule, rate * (1 - HEALTH_SHARE) / len(alerts.in_force), rule in alerts.defaults)
        for rule in alerts.in_force
    ]
    episodes: list[Episode] = []
    states: list[State] = []
    for rule, share, built_in in (*rules, (failed_calls_rule(subject), rate * HEALTH_SHARE, True)):
        covered, views = subject.covered_by(rule), _views(rule, windows, built_in)
        for names in views if covered.any() else ():
            if not (present := [name for name in names if name in subject.windows]):
                continue
            each = share / len(views) / len(rule.signs)
            watches = [Watch(subject, rule, sign, present, covered, each) for sign in rule.signs]
            found = _one_at_a_time([pair for watch in watches for pair in _spells(watch, built_in)])
            episodes += [_episode(spell, codes, names[0]) for spell, codes in found]
            if not is_retired(subject):
                lag = label_delay if rule.metric not in gauges.NEED_TRAFFIC else 0
                states += _states(watches, [spell for spell, _ in found], names[0], lag)
    return episodes, pd.DataFrame(states, columns=STATE_COLUMNS)


def _views(rule: Rule, windows: Windows, built_in: bool) -> list[list[str]]:
    """The windows that are judged as one. All rolling sizes are, so that one incident is one episode."""
    if rule.window is not None:
        return [[rule.window]]
    rolling = [sorted(windows.rolling, key=windows.rolling.__getitem__)] if windows.rolling else []
    everything = [["all"]] if "all" in windows.sizes else []
    periods = [[period.name] for period in windows.periods]
    return (rolling or everything or periods) if built_in else rolling + everything + periods


def _spells(watch: Watch, fold: bool) -> list[tuple[Spell, list[int]]]:
    """Each spell with its causes. With `fold`, slices that only share the whole's breach get none."""
    breaches = watch.breaches()
    is_whole = breaches["code"] == WHOLE_CODE
    of_whole = [(spell, causes(spell)) for spell in spells(watch, breaches[is_whole])]
    breaches = breaches[~is_whole]
    for spell, codes in of_whole if fold else ():
        during = (breaches["end"] >= spell.since) & (breaches["start"] < spell.until)
        breaches = breaches[~during | np.isin(breaches["code"], codes)]
    return of_whole + [(spell, []) for spell in spells(watch, breaches)]


def _one_at_a_time(found: list[tuple[Spell, list[int]]]) -> list[tuple[Spell, list[int]]]:
    """A shift one way ends when a shift the other way begins."""
    found = sorted(found, key=lambda pair: (pair[0].code, pair[0].since))
    for index, ((spell, codes), (following, _)) in enumerate(pairwise(list(found))):
        if spell.code == following.code and spell.until > following.since:
            found[index] = replace(spell, until=following.since), codes
    return found


def _episode(spell: Spell, codes: Sequence[int], window: str) -> Episode:
    rule, subject, breach = spell.watch.rule, spell.watch.subject, spell.strongest
    return Episode(
        rule.title,
        rule.metric,
        subject.detector,
        *subject.series[spell.code],
        window=window,
        severity=rule.severity,
        since=spell.since,
        until=None if spell.until == END_OF_TIME else spell.until,
        observed=float(breach["value"]),
        limit=float(breach["limit"]),
        finding=finding(spell, window),
        causes=tuple(subject.series[code] for code in codes),
        labels=rule.labels,
        stretch=(int(breach["start"]), int(breach["end"])),
    )


def _states(watches: Sequence[Watch], found: Sequence[Spell], window: str, lag: int) -> Iterator[State]:
    rule, subject = watches[0].rule, watches[0].subject
    applies, enough = np.all([watch.judged_now(lag) for watch in watches], axis=0)
    firing = {spell.code for spell in found if spell.until == END_OF_TIME}
    for code in sorted(firing.union(np.flatnonzero(applies).tolist())):
        state = FIRING if code in firing else OK if enough[code] else TOO_FEW
        yield rule.title, rule.metric, subject.detector, *subject.series[code], window, state
