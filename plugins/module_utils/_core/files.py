"""Reading files, records and notes. Another user may have replaced them, or only root could open them."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import stat
import time
import typing as t
from pathlib import Path

from .errors import BeamError, Code

FORMAT = 1
_LARGEST_NOTE = 2**22
_MOST_READS = 100

_lent: dict[str, int] = {}


def open_regular(path: Path | str) -> t.BinaryIO:
    """Open a file to read it. A FIFO or a device, which would never end, is refused."""
    if str(path) in _lent:
        descriptor = os.dup(_lent[str(path)])
        os.lseek(descriptor, 0, os.SEEK_SET)
        return open(path, "rb", opener=lambda _path, _flags: descriptor)
    stream = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
        stream.close()
        raise OSError(errno.EINVAL, "Not a regular file", str(path))
    return stream


def create(path: Path | str) -> t.BinaryIO:
    """Open a file to write it, in place of any that is there."""
    if str(path) in _lent:
        os.ftruncate(_lent[str(path)], 0)
        os.lseek(_lent[str(path)], 0, os.SEEK_SET)
        return open(os.dup(_lent[str(path)]), "wb")
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o644), "wb")


def is_regular(path: Path | str) -> bool:
    return str(path) in _lent or os.path.isfile(path)


def lend(path: str, writable: bool) -> None:
    """Open a file as root, so that the functions above still reach it once we have become another user."""
    if writable:
        _lent[path] = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    elif os.path.isfile(path):
        _lent[path] = os.open(path, os.O_RDONLY)


def lent_descriptors() -> set[int]:
    return set(_lent.values())


def read_record(path: Path) -> dict[str, t.Any] | None:
    """Return the record, or None if there is none. Raises `corrupt_state` or `newer_format`."""
    try:
        with open_regular(path) as stream:
            return parse_record(stream.read(), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


def read_rebuildable(path: Path) -> dict[str, t.Any] | None:
    """As read_record, for a record that can be made again: a corrupt one counts as absent."""
    try:
        return read_record(path)
    except BeamError as error:
        if error.code == Code.CORRUPT_STATE:
            return None
        raise


def parse_record(data: bytes, origin: str) -> dict[str, t.Any]:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise BeamError(Code.CORRUPT_STATE, f"{origin} is corrupt.", "Restore it from a backup, or move it away.")
    refuse_newer_format(origin, record.pop("format"))
    return record


def refuse_newer_format(origin: str, found: int, known: int = FORMAT) -> None:
    if found > known:
        raise BeamError(
            Code.NEWER_FORMAT, f"{origin} has format {found}, and this release knows {known}.", "Upgrade erlmcp.beam."
        )


def read_note(path: Path) -> t.Any:
    """The note, in the shape that its writer gave it. Empty if it is missing or was torn by a crash."""
    try:
        with open_regular(path) as stream:
            return _read_whole(stream.fileno())
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _read_whole(descriptor: int) -> dict[str, object]:
    """A read may overlap a write, so read until the content is JSON and stays the same."""
    earlier = None
    for _read in range(_MOST_READS):
        data = os.pread(descriptor, min(os.fstat(descriptor).st_size, _LARGEST_NOTE), 0)
        if data == earlier:
            try:
                note = json.loads(data)
            except (ValueError, RecursionError):
                time.sleep(0.001)
                continue
            return note if isinstance(note, dict) else {}
        earlier = data
        with contextlib.suppress(OSError):  # An empty file has no hole.
            # This seek takes the file's own lock in the kernel, and so outlasts a write that is under way.
            os.lseek(descriptor, 0, os.SEEK_HOLE)
    return {}
