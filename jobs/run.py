"""One batch run, from a config to everything published."""

import contextlib
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from detmon.monitors.config import Config
from detmon.monitors.config.base import zone_named
from detmon.monitors.errors import InputError
from detmon.monitors.times import parse_time

if TYPE_CHECKING:  # it brings SciPy, which can wait until reading has begun
    from detmon.monitors.outcome import Outcome


def as_of_time(config: Config, as_of: str | datetime | None = None) -> int:
    """An as-of time in microseconds: now, or the time given, in the config's zone if it names none."""
    if as_of is None:
        return time.time_ns() // 1000
    try:
        return parse_time(as_of, zone_named(config.timezone))
    except ValueError as error:
        raise InputError(f"--as-of: {error}.") from None


def measure(
    config: Config, as_of: int, beam_arguments: Sequence[str] = (), rebuild: bool = False
) -> "Outcome":
    """Bring metrics/ up to date: from everything, or with `state` from what is new."""
    if config.state:
        from detmon.jobs.state.incremental import run_incremental

        return run_incremental(config, as_of, beam_arguments, rebuild)
    if rebuild:
        raise InputError(
            "--rebuild: this config has no `state`, so every run reads everything. Leave it out."
        )
    from detmon.jobs.read.ahead import ReadAhead

    here = not beam_arguments and ReadAhead.can_serve(config)
    with ReadAhead(config) if here else contextlib.nullcontext() as ahead:
        from detmon.jobs.batch import run_batch
        from detmon.jobs.outputs import load_writers

        load_writers()  # now, while the other core has reading to do
        return run_batch(config, as_of, beam_arguments, ahead)


def run(config: Config, as_of: str | datetime | None = None, beam_arguments: Sequence[str] = ()) -> "Outcome":
    """What `detmon run` does, but for printing."""
    from detmon.jobs.outputs import publish

    outcome = measure(config, as_of_time(config, as_of), beam_arguments)
    publish(outcome)
    return outcome
