"""Time a command as a whole process, start-up included."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from standard_job import AS_OF

DETMON = str(Path(sys.executable).parent / "detmon")


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.2f} s {self.cpu_seconds:8.2f} CPU-s {self.megabytes:6.0f} MB"


def _once(command: list[str], status: int) -> Cost:
    # An installed package has its bytecode, so let a checkout keep its own.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.NamedTemporaryFile("r") as report:
        # A child's peak memory starts at its parent's, so a small go-between starts the command.
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", _GO_BETWEEN, report.name, *command],
            env=environment,
            capture_output=True,
            text=True,
        )
        seconds = time.perf_counter() - started
        if done.returncode != status:
            raise SystemExit(f"{' '.join(command)} ended with {done.returncode}:\n{done.stderr}")
        cpu_seconds, peak = map(float, report.read().split())
    return Cost(seconds, cpu_seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))


_GO_BETWEEN = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[2], sys.argv[2:], os.environ), 0)
open(sys.argv[1], "w").write(f"{used.ru_utime + used.ru_stime} {used.ru_maxrss}")
sys.exit(os.waitstatus_to_exitcode(status))
"""


def cost_of(*command: object, repeats: int = 1, status: int = 0) -> Cost:
    """The median run, by the clock."""
    return sorted(_once([str(word) for word in command], status) for _ in range(repeats))[repeats // 2]


def cost_of_run(config: Path, repeats: int = 1, status: int = 0) -> Cost:
    return cost_of(DETMON, "run", config, "--as-of", AS_OF, repeats=repeats, status=status)
