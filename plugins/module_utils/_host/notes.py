"""Small JSON files about running processes. They mean nothing after a reboot, so they are never synced."""

from __future__ import annotations

import fcntl
import json
import os
import typing as t
from pathlib import Path

# A note is padded and overwritten in place, so that it can still report that the disk is full.
_ROOM = 8192


def write_note(path: Path, note: t.Mapping[str, t.Any], mode: int = 0o644) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode), "wb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        stream.write(json.dumps(note).encode().ljust(max(_ROOM, os.fstat(stream.fileno()).st_size)))


def read_note(path: Path) -> dict[str, t.Any]:
    """Return the note; empty if it is missing or was torn by a crash."""
    try:
        with path.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH)
            note = json.load(stream)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return note if isinstance(note, dict) else {}
