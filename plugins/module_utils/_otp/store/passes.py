"""What a runtime said of itself when it passed verification. That holds until something that it rests on changes."""

from __future__ import annotations

import hashlib
import os
import typing as t
from pathlib import Path

from ..._host.home import Home
from ..._host.notes import read_note
from .notes import notes_dir


class VmReport(t.TypedDict):
    version: str
    erts: str
    root: str
    applications: list[str]
    features: dict[str, bool]
    failures: dict[str, str]  # the basic checks that failed, each with its reason
    mapped: list[str]  # the shared libraries that the VM had loaded


class Pass(t.TypedDict, total=False):
    """The note of a verification that passed."""

    report: VmReport
    files: str  # the fingerprint of the runtime's files
    libraries: dict[str, int]  # the ctime of each shared library
    at: list[object]  # clock.stamp()
    on: str  # in UTC


def path_of(home: Home, prefix: Path) -> Path:
    managed = prefix.parent == home.root / "store"
    return notes_dir(home) / f"pass-{prefix.name if managed else hashlib.sha256(bytes(prefix)).hexdigest()[:16]}"


def read(home: Home, prefix: Path) -> Pass:
    return t.cast("Pass", read_note(path_of(home, prefix)))


def still_holds(note: Pass, files: str, features: t.Iterable[str]) -> bool:
    if not note:
        return False
    tried_all = all(feature in note["report"]["features"] for feature in features)
    return tried_all and note["files"] == files and note["libraries"] == change_times(note["libraries"])


def change_times(paths: t.Iterable[str]) -> dict[str, int]:
    return {path: os.stat(path).st_ctime_ns if os.path.exists(path) else 0 for path in paths}
