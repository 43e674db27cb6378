"""What a test needs from the machine, and what happens without it."""

import os
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def missing(reason):
    """Skip for want of a server or tool. CI installs them all, so there it is a failure."""
    if os.environ.get("DETMON_REQUIRE_SERVERS"):
        pytest.fail(reason)
    pytest.skip(reason)


def real_data(name):
    """A file of published detector scores, which are kept outside the project."""
    path = Path(os.environ.get("DETMON_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"the published data set {name} is absent; set DETMON_DATA to its folder")
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
