"""Tables and results as bytes, for Beam to shuffle.

Tables travel as Arrow IPC, because a pickled slice carries its whole table along. The embedded runner holds
a shuffle in memory several times over, so there only an address travels, while the parcel waits in this
process's memory or, once that is full, in a scratch file.
"""

import contextlib
import itertools
import json
import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

MEMORY_FOR_PARCELS = 1_100_000_000

_INLINE, _SPILLED, _HELD = b"i", b"s", b"h"
_numbers = itertools.count()


@dataclass
class _Shelf:
    room: int
    """Never given back: a released slice frees nothing while its siblings are held."""
    held: dict[int, Any] = field(default_factory=dict)


_shelves: dict[str, _Shelf] = {}


@contextlib.contextmanager
def scratch_space(memory: int = MEMORY_FOR_PARCELS) -> Iterator[str]:
    """The `scratch` of a Packer, for a pipeline whose workers all run in this process."""
    with tempfile.TemporaryDirectory(prefix="detmon-", ignore_cleanup_errors=True) as folder:
        _shelves[folder] = _Shelf(memory)
        try:
            yield folder
        finally:
            del _shelves[folder]


@dataclass(frozen=True)
class Packer:
    scratch: str | None = None
    """A folder that every worker can read, or None to send the bytes themselves."""

    def table(self, table: pa.Table) -> bytes:
        if held := self._hold(table, table.num_rows * _bytes_per_row(table)):
            return held
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return self._pack(sink.getvalue())

    def value(self, value: object) -> bytes:
        """The value must not be changed afterwards, by its maker or by whoever unpacks it."""
        if self.scratch in _shelves:
            arrays: list[pickle.PickleBuffer] = []
            size = len(pickle.dumps(value, 5, buffer_callback=arrays.append))
            if held := self._hold(value, size + sum(memoryview(array).nbytes for array in arrays)):
                return held
        return self._pack(pickle.dumps(value, 5))

    def _hold(self, content: Any, size: int) -> bytes | None:
        shelf = _shelves.get(self.scratch or "")
        if shelf is None:
            return None
        shelf.room -= size
        if shelf.room < 0:
            return None
        number = next(_numbers)
        shelf.held[number] = content
        return _HELD + json.dumps([self.scratch, number]).encode()

    def _pack(self, content: Any) -> bytes:
        if self.scratch is None:
            return b"".join([_INLINE, content])
        path = os.path.join(self.scratch, f"{os.getpid()}-{threading.get_ident()}")
        with open(path, "ab", buffering=0) as file:
            start, rest = file.tell(), memoryview(content)
            while rest:
                rest = rest[file.write(rest) :]
        return _SPILLED + json.dumps([path, start, len(content)]).encode()


def _bytes_per_row(table: pa.Table) -> int:
    try:
        return int(sum(kind.bit_width for kind in table.schema.types)) // 8
    except ValueError:  # a column of text
        return int(table.nbytes // max(table.num_rows, 1))


def _held(parcel: bytes, release: bool) -> Any:
    folder, number = json.loads(parcel[1:])
    held = _shelves[folder].held
    return held.pop(number) if release else held[number]


def _content(parcel: bytes) -> bytes:
    if parcel[:1] == _INLINE:
        return parcel[1:]  # a copy, so that Arrow's buffers are aligned
    path, start, size = json.loads(parcel[1:])
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def unpack_table(parcel: bytes, release: bool = False) -> pa.Table:
    """`release` says that nobody will ask for this parcel again."""
    if parcel[:1] == _HELD:
        return _held(parcel, release)
    return pa.ipc.open_stream(_content(parcel)).read_all()


def unpack_value(parcel: bytes) -> Any:
    return _held(parcel, False) if parcel[:1] == _HELD else pickle.loads(_content(parcel))
