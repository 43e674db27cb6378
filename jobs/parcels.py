"""Tables and results as bytes, for Beam to shuffle.

Tables travel as Arrow IPC, because a pickled slice carries its whole table along. The embedded runner holds
a shuffle in memory several times over, so there a parcel waits in a scratch file while its address travels.
"""

import json
import os
import pickle
import threading
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

_INLINE, _SPILLED = b"i", b"s"


@dataclass(frozen=True)
class Packer:
    scratch: str | None = None
    """A folder that every worker can read, or None to send the bytes themselves."""

    def table(self, table: pa.Table) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return self._pack(sink.getvalue())

    def value(self, value: object) -> bytes:
        return self._pack(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def _pack(self, content: Any) -> bytes:
        if self.scratch is None:
            return b"".join([_INLINE, content])
        path = os.path.join(self.scratch, f"{os.getpid()}-{threading.get_ident()}")
        with open(path, "ab") as file:
            start = file.tell()
            file.write(content)
        return _SPILLED + json.dumps([path, start, len(content)]).encode()


def _unpack(parcel: bytes) -> bytes:
    if parcel[:1] == _INLINE:
        return parcel[1:]  # a copy, so that Arrow's buffers are aligned
    path, start, size = json.loads(parcel[1:])
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(size)


def unpack_table(parcel: bytes) -> pa.Table:
    return pa.ipc.open_stream(_unpack(parcel)).read_all()


def unpack_value(parcel: bytes) -> Any:
    return pickle.loads(_unpack(parcel))
