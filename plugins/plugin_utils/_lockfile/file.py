"""Reading and replacing a lock file on the controller."""

from __future__ import annotations

import os
import stat
import typing as t
from pathlib import Path

from ansible import context

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.files import open_regular
from ...module_utils._host import durable
from ...module_utils._host.change import Result
from ...module_utils._host.locks import locked
from .. import _disk
from . import text
from .entries import Lock

_LARGEST = 4 * 2**20


def path_of(value: str) -> Path:
    """Return a lock file's path. A relative one begins at the working directory if it is there, else at an inventory.

    Cron starts a playbook in another directory than its user does.
    """
    given = os.path.expanduser(value.strip())
    sources = [source for source in context.CLIARGS.get("inventory") or () if os.path.exists(source)]
    places = ["", *(source for source in sources if os.path.isdir(source)), *map(os.path.dirname, sources)]
    paths = [os.path.join(place, given) for place in places]
    return Path(os.path.realpath(next(filter(os.path.lexists, paths), given)))


def read(path: Path) -> Lock | None:
    """None if there is no such file."""
    try:
        with open_regular(path) as stream:
            data = stream.read(_LARGEST + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        cause = f"Cannot read the lock file {path} on the controller: {error.strerror}."
        raise BeamError(Code.BAD_LOCK_FILE, cause, "Check otp_lock_file.") from None
    if len(data) > _LARGEST:
        raise BeamError(Code.BAD_LOCK_FILE, f"{path} is over {_LARGEST >> 20} MB.", "Check otp_lock_file.")
    return text.parse(data, str(path))


def update(path: Path, change: t.Callable[[Lock], Lock], create: bool = True) -> tuple[Lock, Lock]:
    """Replace the file, whole, with what `change` makes of it now. Returns the lock before and after."""
    if not create and not path.exists():
        raise BeamError(Code.NOT_LOCKED, f"The lock file {path} has been removed during this run.", "Restore it.")
    with _disk.writing(path, "otp_lock_file"):
        durable.make_dirs(path.parent, "lock")
        # The directory is what is locked, so that no file of ours is left in the user's repository.
        with locked(path.parent, create=False):
            durable.remove(durable.draft_of(path), "lock-leftover")
            before = read(path) or Lock()
            after = change(before)
            if after != before:
                mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644
                durable.write_file(path, text.render(after).encode(), "lock", mode)
    return before, after


def diff(path: Path, before: Lock, after: Lock, pending: t.Sequence[str] = ()) -> Result:
    """Return the change as a task's diff. `pending` names the entries that a real run would add."""
    more = "".join(f"# To be obtained: {one}\n" for one in pending)
    headers = {"before_header": str(path), "after_header": str(path)}
    return {**headers, "before": text.render(before), "after": text.render(after) + more}
