"""Make memory cheap for the command. It is meant for glibc, and does nothing outside Linux."""

import contextlib
import ctypes
import glob
import mmap
import os
import sys
import threading
from collections.abc import Iterable
from itertools import islice

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -4, -8
_CHUNK = 32 << 20
_MOST_PREPARED = 600 << 20
_FILES_SIZED = 500
_MEMORY_PER_BYTE = {".parquet": 1.5, ".csv": 0.6}
_LEAST_MEMORY_PER_BYTE = 0.3


def reuse_freed_memory() -> None:
    """By default each large array gets fresh pages from the kernel, which takes a fifth of a run."""
    with contextlib.suppress(AttributeError, OSError):
        if sys.platform == "linux":
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_ARENA_MAX, 1)
            mallopt(_M_MMAP_MAX, 0)
            mallopt(_M_TRIM_THRESHOLD, 1 << 30)
            mallopt(_M_TOP_PAD, 32 << 20)
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def prepare_for(paths: Iterable[str]) -> None:
    """Have the kernel map the pages that reading these will fill, on the core that imports leave idle."""
    with contextlib.suppress(OSError):
        count = min(sum(map(_memory_for, paths)), _MOST_PREPARED) // _CHUNK
        if count and sys.platform == "linux":
            threading.Thread(target=_touch, args=(count,), name="detmon-heap", daemon=True).start()


def _touch(count: int) -> None:
    libc, size = ctypes.CDLL(None), ctypes.c_size_t(_CHUNK)
    libc.malloc.restype = ctypes.c_void_p
    for chunk in [libc.malloc(size) for _ in range(count)]:
        if chunk:
            libc.madvise(ctypes.c_void_p(chunk - chunk % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
            ctypes.memset(chunk, 0, _CHUNK)  # MADV_POPULATE_WRITE would hold a lock that imports need
            libc.free(ctypes.c_void_p(chunk))


def _memory_for(path: str) -> int:
    """A low guess, and a quick one: the readers' own listing needs the imports that it is to overlap."""
    files = glob.iglob(os.path.join(path, "**") if os.path.isdir(path) else path, recursive=True)
    return sum(
        int(os.path.getsize(file) * _MEMORY_PER_BYTE.get(os.path.splitext(file)[1], _LEAST_MEMORY_PER_BYTE))
        for file in islice(files, _FILES_SIZED)
    )
