"""How far a run has come. Workers that share the launcher's process report here; others go unheard."""

import contextlib
from collections.abc import Callable, Iterator

_listeners: list[Callable[[str, float], None]] = []


def advance(stage: str, share: float = 0) -> None:
    """Say that `share` of a stage's work, from 0 to 1, has just been done."""
    for listener in _listeners:
        listener(stage, share)


@contextlib.contextmanager
def listening(listener: Callable[[str, float], None]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
