"""`detmon demo`."""

from typing import Annotated

import typer


def demo(
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for its inputs and outputs.")
    ] = "demo-out",
) -> None:
    """Simulate a month with incidents, run the job on it, and say what it found."""
    from detmon.jobs import terminal
    from detmon.jobs.config_file import load_config
    from detmon.jobs.demo.files import write_demo
    from detmon.jobs.run import run

    with terminal.progress_bar():
        month = write_demo(out)
        outcome = run(load_config(month.config_path), month.as_of)
    terminal.show_outcome(outcome)
