"""What the workers of one ansible-playbook run share. They are forks, so they share it through files."""

from __future__ import annotations

import os
import time
import typing as t
from pathlib import Path

from ..module_utils._core.errors import BeamError
from ..module_utils._core.files import read_note
from ..module_utils._host.locks import locked
from ..module_utils._host.notes import write_note

_FAILURE_STANDS = 30  # seconds
_LONGEST_WAIT = 3600


def run_dir() -> Path:
    """A private directory that Ansible removes when this run ends."""
    from ansible import constants

    directory = Path(constants.DEFAULT_LOCAL_TMP, "erlmcp-beam")
    directory.mkdir(0o700, exist_ok=True)
    return directory


def once(path: Path, fill: t.Callable[[t.BinaryIO], object]) -> Path:
    """Have one of all the workers that ask write `path`, whole.

    A failure stands for a short while, so that a fleet waits for a dead server once, and not once for each host.
    """
    if path.exists():
        return path
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft, failure, lock = (path.with_name(f".{path.name}.{part}") for part in ("draft", "failure", "lock"))
    with locked(lock, _LONGEST_WAIT):
        if path.exists():
            return path
        note = read_note(failure)
        if note and 0 <= time.time() - note["at"] < _FAILURE_STANDS:
            raise BeamError.from_result(note["error"])
        try:
            with draft.open("wb") as stream:
                fill(stream)
            os.replace(draft, path)
        except BeamError as error:
            write_note(failure, {"at": time.time(), "error": error.as_result()})
            raise
        finally:
            draft.unlink(missing_ok=True)
    return path
