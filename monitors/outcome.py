"""The result of a run or of a commit: all that is published, in one small value."""

from collections.abc import Iterable
from dataclasses import dataclass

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


def conclude(plan: Plan, ledger: Ledger, digests: Iterable[Digest]) -> Outcome:
    ordered = sorted(digests, key=lambda digest: digest.detector)
    notices = input_notices(plan.config, ledger, [digest.detector for digest in ordered])
    return Outcome(plan, ledger, ordered, notices)
