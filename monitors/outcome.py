"""The result of a run or of a commit: all that is published, in one small value."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from detmon.monitors.alerts.episodes import STATE_COLUMNS, Episode, urgency
from detmon.monitors.checks import input_notices
from detmon.monitors.digest import Digest
from detmon.monitors.ledger import Ledger
from detmon.monitors.plan import Plan


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    ledger: Ledger
    digests: list[Digest]
    """In order of the detectors' names."""
    notices: list[str]
    episodes: list[Episode] = field(default_factory=list)
    """Of every rule, health alerts among them. Those that are firing come first."""

    @property
    def firing(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.firing]

    @property
    def states(self) -> pd.DataFrame:
        """Whether each rule is ok, firing, or has too few labels to judge, on each series."""
        frames = [digest.states for digest in self.digests if len(digest.states)]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=STATE_COLUMNS)


def conclude(plan: Plan, ledger: Ledger, digests: Iterable[Digest]) -> Outcome:
    ordered = sorted(digests, key=lambda digest: digest.detector)
    notices = input_notices(plan.config, ledger, [digest.detector for digest in ordered])
    episodes = [episode for digest in ordered for episode in digest.episodes]
    return Outcome(plan, ledger, ordered, notices, sorted(episodes, key=urgency))
