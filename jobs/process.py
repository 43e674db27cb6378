"""Settings for a process that is ours alone. The command uses them; the library never does."""

import contextlib
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -2, -4, -8


def tune(brief: bool = False) -> None:
    """A `brief` process ends before its garbage can pile up."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the stages bring their own threads
    gc.set_threshold(400_000 if brief else 50_000, 20, 20)  # imports make many objects and no garbage
    sys.setswitchinterval(0.001)  # or a thread that decodes waits 5 ms between calls while another imports
    if sys.platform == "linux":
        _reuse_freed_memory()


def _reuse_freed_memory() -> None:
    """By default each large array gets fresh pages from the kernel, which takes a fifth of a run."""
    import ctypes

    with contextlib.suppress(AttributeError, OSError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_TOP_PAD, 32 << 20)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
