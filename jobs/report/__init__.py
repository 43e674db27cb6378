"""report.html and summary.csv."""

from detmon.jobs import storage
from detmon.jobs.explain import names
from detmon.monitors.outcome import Outcome


def write_report(outcome: Outcome) -> None:
    from detmon.jobs.report.page import render
    from detmon.jobs.report.summary import summary_csv

    output = outcome.plan.config.output
    drill_downs = storage.names_in(storage.join(output, names.FOLDER)) if outcome.episodes else []
    storage.write(storage.join(output, "summary.csv"), summary_csv(outcome))
    storage.write(storage.join(output, "report.html"), render(outcome, set(drill_downs)))
