"""The report files that the playbooks `audit` and `status` write on the controller."""

from __future__ import annotations

import os
import typing as t
from pathlib import Path

from ..module_utils._core.errors import BeamError, Code
from ..module_utils._core.files import read_rebuildable
from ..module_utils._host import durable
from ..module_utils._host.locks import locked
from . import _disk


def path_of(value: object, variable: str) -> Path | None:
    if not value:
        return None
    if not isinstance(value, str):
        raise BeamError(Code.INVALID_INPUT, f"{variable} is {value!r}.", "Give a path on the controller.")
    return Path(os.path.expanduser(value))


def discard(path: Path | None) -> None:
    """Remove an earlier report, unless a later release wrote it. A link stays, and /dev/stdout is no report."""
    if path and os.path.isfile(path) and not path.is_relative_to("/dev"):
        target = Path(os.path.realpath(path))
        with _disk.writing(path):
            read_rebuildable(target)
            target.unlink(missing_ok=True)


def write(path: Path, content: str) -> None:
    with _disk.writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, "utf-8", errors="replace")


def update(path: Path, change: t.Callable[[str], str]) -> None:
    """Replace a file's text by what `change` makes of it. Another program may read it at any moment."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():  # Such as /dev/stdout.
        write(path, change(""))
        return
    with _disk.writing(path):
        durable.make_dirs(target.parent, "report")
        with locked(target.parent, create=False):
            earlier = target.read_text("utf-8", errors="replace") if target.exists() else ""
            durable.write_file(target, change(earlier).encode(errors="replace"), "report")
