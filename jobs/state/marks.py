"""Know a file again by its content, since names, inodes and times all change when logs are rotated."""

import contextlib
import functools
import os
import re
import time
import uuid
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import BinaryIO

from detmon.jobs.read import File
from detmon.jobs.read.files import open_file, partitions
from detmon.jobs.state.manifest import Seen, Source
from detmon.monitors.errors import InputError

HEAD_BYTES = 1024
_SECONDS_TO_TRUNCATE = 60
_NUMBER = r"[-._][-0-9]+"
"""What rotation adds to a name."""
_MARKED_WHOLE = 4 << 20
_SAMPLES, _SAMPLE_BYTES = 16, 64 << 10


def mark_of(stream: BinaryIO, length: int) -> int | None:
    """A checksum of the first `length` bytes, or of samples if they are many. None if there are fewer."""
    ranges = [(0, length)]
    if length > _MARKED_WHOLE:
        ranges = [((length - _SAMPLE_BYTES) * n // (_SAMPLES - 1), _SAMPLE_BYTES) for n in range(_SAMPLES)]
    mark = 0
    for start, size in ranges:
        stream.seek(start)
        if len(content := stream.read(size)) < size:
            return None
        mark = zlib.crc32(content, mark)
    return mark


def _continued(file: File, candidates: Iterable[Seen]) -> Seen | None:
    """The longest of these that the file is, or is a longer form of."""
    possible = [
        seen for seen in candidates if (file.size == seen.offset if seen.whole else file.size >= seen.offset)
    ]
    if not possible:
        return None
    try:
        with open_file(file.path) as stream:
            head = stream.read(HEAD_BYTES)
            for seen in sorted(possible, key=lambda seen: -seen.offset):
                if (
                    zlib.crc32(head[: seen.offset]) == seen.head
                    and partitions(seen.path) == partitions(file.path)
                    and mark_of(stream, seen.offset) == seen.mark
                ):
                    return seen
    except InputError:  # it is gone or forbidden, which reading it will report
        return next((seen for seen in possible if seen.path == file.path), None)
    return None


def _local_file(path: str) -> File | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return File(path, status.st_size, status.st_mtime) if os.path.isfile(path) else None


def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _rotated(seen: Seen, taken: set[str], names_in: Callable[[str], list[str]]) -> File | None:
    """A log may be rotated out of the source's path with its last lines unread."""
    if not seen.offset or seen.whole or "://" in seen.path:
        return None
    folder, name = os.path.split(seen.path)
    paths = (
        os.path.join(folder, other) for other in names_in(folder) if other.startswith(name.split(".")[0])
    )
    files = (_local_file(path) for path in paths if path not in taken)
    return next((file for file in files if file and _continued(file, [seen])), None)


def _unseen_rotations(log: Seen, taken: set[str], names_in: Callable[[str], list[str]]) -> list[File]:
    """What a log held only between two looks at it, as when it was rotated twice."""
    if not log.mtime or log.whole or log.strayed or "://" in log.path:
        return []
    folder, name = os.path.split(log.path)
    numbered = re.compile(re.escape(name) + _NUMBER)
    paths = (os.path.join(folder, other) for other in names_in(folder) if numbered.fullmatch(other))
    files = (_local_file(path) for path in paths if path not in taken)
    return [file for file in files if file and file.mtime > log.mtime]


def _is_being_copied(file: File, logs: Collection[str]) -> bool:
    """Whether it is a fresh, numbered copy of a log, or of its start. That is then about to be truncated."""
    folder, name = os.path.split(file.path)
    for number in re.finditer(_NUMBER, name) if time.time() < file.mtime + _SECONDS_TO_TRUNCATE else ():
        if (log := os.path.join(folder, name[: number.start()] + name[number.end() :])) in logs:
            with contextlib.suppress(InputError), open_file(file.path) as copy, open_file(log) as original:
                return mark_of(copy, file.size) == mark_of(original, file.size)
    return False


def recognise(
    source: Source, listed: list[File], waiting: Collection[str], now: int, remembered_for: int
) -> tuple[list[tuple[File, Seen]], bool]:
    """Match the files that are there with those in `source`, which is brought up to date.

    Gives the files that may hold something new, and whether `source` changed.
    """
    known = {seen.path: seen for seen in source.files if seen.gone_since is None}
    files = {file.path: file for file in listed}
    files |= {path: file for path, seen in known.items() if seen.strayed and (file := _local_file(path))}
    left = [seen for path, seen in known.items() if path not in files]
    todo, unknown = [], []
    blanks: dict[str, Seen] = {}  # nothing was read from these, so any file may have taken their place
    for path, file in files.items():
        seen = known.get(path)
        if path in waiting or (seen and (seen.size, seen.mtime) == (file.size, file.mtime)):
            continue
        if seen and not seen.offset:
            blanks[path] = seen
            unknown.append(file)
        elif seen and _continued(file, [seen]):
            todo.append((file, seen))
        else:
            left += [seen] if seen else []
            unknown += [] if seen and seen.strayed else [file]
    for seen in left:
        seen.gone_since = now
    maybe_rotated = [replace(seen) for seen in (*left, *blanks.values())]
    gone = [seen for seen in source.files if seen.gone_since is not None and seen.offset]

    def resume(file: File, seen: Seen, strayed: bool) -> None:
        seen.path, seen.gone_since, seen.strayed, seen.size = file.path, None, strayed, -1
        gone.remove(seen)
        todo.append((file, seen))

    new = []
    for file in unknown:
        if seen := _continued(file, gone):
            if blank := blanks.get(file.path):
                blank.gone_since = now
            resume(file, seen, bool(blank and blank.strayed))
        else:
            new.append(file)
    changed = bool(left) or len(new) < len(unknown)
    live = [seen for seen in source.files if seen.gone_since is None]
    taken = {*(file.path for file in listed), *(seen.path for seen in live)}
    names_in = functools.cache(_names_in)
    for seen in left:
        if seen.gone_since is not None and (moved := _rotated(seen, taken, names_in)):
            resume(moved, seen, True)
            taken.add(moved.path)
    strays = {file.path: file for log in maybe_rotated for file in _unseen_rotations(log, taken, names_in)}
    displaced, logs = {seen.path for seen in gone}, {seen.path for seen in live if not seen.whole}
    for file in (*new, *strays.values()):
        if _is_being_copied(file, logs):
            continue
        if not (seen := blanks.get(file.path)):
            salt, again = uuid.uuid4().hex[:12], file.path in displaced
            source.files.append(seen := Seen(file.path, salt, again=again, strayed=file.path in strays))
            changed = True
        todo.append((file, seen))
    count = len(source.files)
    source.files = [
        seen
        for seen in source.files
        if seen.gone_since is None or (seen.offset and seen.gone_since > now - remembered_for)
    ]
    return todo, changed or len(source.files) < count
