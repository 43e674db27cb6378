"""Decode the first pieces on a second core, while the first imports Beam and builds the pipeline."""

import contextlib
import importlib
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import chain

from detmon.jobs.read.pieces import Piece, list_pieces
from detmon.jobs.read.plan import Plan
from detmon.jobs.read.raw import Raw
from detmon.jobs.read.reader import raws_of
from detmon.monitors.config import Config

MOST_BYTES = 600_000_000
_SECONDS_TO_STOP = 2

_running: dict[str, "ReadAhead"] = {}
"""By token, which is all that a pipeline can carry."""


def begun(token: str | None, piece: Piece) -> Iterator[Raw] | None:
    """All of a piece's batches, if it was begun in this process and nobody has asked for it yet."""
    ahead = _running.get(token or "")
    return ahead.hand_over(piece) if ahead else None


def _emptying(batches: list[Raw]) -> Iterator[Raw]:
    while batches:
        yield batches.pop(0)


class ReadAhead:
    """It works from the start of a `with` block until the first piece is asked for."""

    def __init__(self, config: Config) -> None:
        self.token = uuid.uuid4().hex
        self._config = config
        self._pieces: Future[list[Piece]] = Future()
        self._begun: dict[Piece, Iterator[Raw]] = {}
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="detmon-read-ahead", daemon=True)

    @staticmethod
    def can_serve(config: Config) -> bool:
        """URLs are Beam's to open."""
        return not any("://" in path for source in (*config.scores, *config.labels) for path in source.path)

    def __enter__(self) -> "ReadAhead":
        for name in ("pandas", "detmon.jobs.read.parquet_rows"):  # two threads must not both import these
            importlib.import_module(name)
        _running[self.token] = self
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping = True
        del _running[self.token]
        self._thread.join(_SECONDS_TO_STOP)  # it may be scanning a huge file, and then is left behind
        self._begun.clear()

    def pieces(self) -> list[Piece]:
        return self._pieces.result()

    def hand_over(self, piece: Piece) -> Iterator[Raw] | None:
        self._stopping = True
        self._thread.join()
        return self._begun.pop(piece, None)

    def _work(self) -> None:
        try:
            self._pieces.set_result(list_pieces(self._config))
        except Exception as error:
            self._pieces.set_exception(error)
            return
        room = MOST_BYTES
        with contextlib.suppress(Exception):  # the pipeline reads such a piece again, and reports the fault
            for piece in self.pieces():
                rest, done = raws_of(Plan(self._config, piece.side, piece.source), piece), []
                for raw in rest:
                    done.append(raw)
                    room -= sum(column.nbytes for column in raw.columns.values())
                    if self._stopping or room <= 0:
                        break
                self._begun[piece] = chain(_emptying(done), rest)
                if self._stopping or room <= 0:
                    return
