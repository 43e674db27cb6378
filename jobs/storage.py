"""Files on a local disk, or anywhere that Beam's FileSystems reach."""

import contextlib
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from typing import IO, Any


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str) -> str:
    """A path that means the same in a worker with another working folder."""
    return os.path.abspath(os.path.expanduser(path)) if is_local(path) else path


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def _remote() -> Any:
    from apache_beam.io.filesystems import FileSystems

    return FileSystems


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file to write. Readers see the old one or the whole new one, never a part."""
    if not is_local(path):  # an object appears whole, when it is closed
        with _remote().create(path, compression_type="uncompressed") as file:
            yield file
        return
    folder, name = os.path.split(os.path.expanduser(path))
    os.makedirs(folder or ".", exist_ok=True)
    draft = os.path.join(folder, f".{name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, os.path.join(folder, name))
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def write(path: str, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def read(path: str) -> bytes:
    local = is_local(path)
    with (
        open(os.path.expanduser(path), "rb")
        if local
        else _remote().open(path, compression_type="uncompressed") as file
    ):
        return file.read()


def exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path)) if is_local(path) else bool(_remote().exists(path))


def names_in(folder: str) -> list[str]:
    """The files directly in a folder, sorted; none if there is no such folder."""
    if is_local(folder):
        try:
            return sorted(entry.name for entry in os.scandir(os.path.expanduser(folder)) if entry.is_file())
        except FileNotFoundError:
            return []
    return sorted(
        posixpath.basename(found.path) for found in _remote().match([join(folder, "*")])[0].metadata_list
    )


def move(source: str, target: str) -> None:
    if not is_local(target):
        _remote().rename([source], [target])
        return
    target = os.path.expanduser(target)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.replace(os.path.expanduser(source), target)


def remove(path: str) -> None:
    if is_local(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.expanduser(path))
    elif exists(path):
        _remote().delete([path])


def remove_folder(folder: str) -> None:
    if is_local(folder):
        shutil.rmtree(os.path.expanduser(folder), ignore_errors=True)
    elif found := _remote().match([join(folder, "**")])[0].metadata_list:
        _remote().delete([file.path for file in found])
