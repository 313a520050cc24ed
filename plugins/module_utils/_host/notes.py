"""Writing small JSON files about running processes. A reboot ends their meaning, so they are never synced.

They have no lock: all users may read a note, so any of them could hold its lock and stop us.
"""

from __future__ import annotations

import json
import os
import typing as t
from pathlib import Path

# A note is padded and overwritten in place, so that it can still report that the disk is full.
_ROOM = 8192


def write_note(path: Path, note: t.Mapping[str, object], mode: int = 0o644) -> None:
    # One system call, which the kernel does not interleave with another writer's.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, mode), "wb") as stream:
        stream.write(json.dumps(note).encode().ljust(max(_ROOM, os.fstat(stream.fileno()).st_size)))
