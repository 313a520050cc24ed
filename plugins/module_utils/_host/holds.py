"""Holds: a session's claim that a version must stay installed. Change them under the home's lock.

`holds/<version>/<holder>` lists the sessions of one store. That the file exists is all that a prune needs to know.
"""

from __future__ import annotations

import contextlib
import typing as t

from .._core.files import read_record
from . import durable
from .home import Home


def held_versions(home: Home) -> set[str]:
    """The versions that something holds. Raises OSError when that cannot be told."""
    try:
        directories = list((home.root / "holds").iterdir())
    except FileNotFoundError:
        return set()
    return {
        directory.name
        for directory in directories
        if any(not path.name.startswith(".") for path in directory.iterdir())
    }


def of(home: Home, holder: str) -> dict[str, set[str]]:
    """The ids that hold each version."""
    records = {path.parent.name: read_record(path) for path in sorted((home.root / "holds").glob(f"*/{holder}"))}
    return {version: set(record["ids"]) for version, record in records.items() if record}


def replace(home: Home, holder: str, version: str, ids: t.Collection[str]) -> None:
    path = home.root / "holds" / version / holder
    if ids:
        durable.write_record(path, {"ids": sorted(ids)}, "hold", 0o600)
    else:
        durable.remove(path, "hold")
        with contextlib.suppress(OSError):  # Another store holds it too.
            path.parent.rmdir()
