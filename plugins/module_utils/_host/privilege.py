"""No borrowed privilege: doing work as the user who could have changed a path, and not as root."""

from __future__ import annotations

import contextlib
import os
import tempfile
import typing as t
from pathlib import Path

from .._core.owners import User, only_root_enters, others_write, owner_on_the_way, steps_to
from . import bundle
from .runner import in_child

_T = t.TypeVar("_T")
_NOBODY = 65534

_left_root = False


def author_of(program: Path, directories: t.Iterable[Path]) -> User | None:
    """When we are root: the user to run `program` as, if others could have written it or what it loads."""
    if os.geteuid() != 0 or any(only_root_enters(facts) for _step, facts in steps_to(program.parent)):
        return owner_on_the_way(program)
    owner = owner_on_the_way(program)
    writers = {owner.uid} if owner else set()
    loaded = [entry for directory in directories for entry in _everything_in(directory)]
    for path in [str(program), *loaded]:
        with contextlib.suppress(OSError):
            facts = os.stat(path)
            writers.add(_NOBODY if others_write(facts) and facts.st_uid == 0 else facts.st_uid)
    writers.discard(0)
    if not writers:
        return None
    return User.of(writers.pop() if len(writers) == 1 else _NOBODY)


def run_as(user: User | None, work: t.Callable[[], _T]) -> _T:
    """Do `work` as that user, in a child process; with no user, here. Its result must be JSON."""
    if user is None:
        return work()
    bundle.preload(libraries=True)

    def as_user() -> _T:
        become(user)
        _adopt_environment(user)
        return work()

    return in_child(as_user)


def become(user: User) -> None:
    os.initgroups(user.name, user.gid)  # Not setgroups: macOS refuses a list of over 16.
    os.setgid(user.gid)
    os.setuid(user.uid)
    for name in ("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "MAMBA_ROOT_PREFIX"):
        if not os.access(os.environ.get(name, "/"), os.W_OK):
            os.environ.pop(name, None)
    tempfile.tempdir = None  # It remembers root's directory.


def has_left_root() -> bool:
    """Whether this process began as root, and now works for another user."""
    return _left_root


def _adopt_environment(user: User) -> None:
    global _left_root
    _left_root = True
    os.environ.update(HOME=user.directory, USER=user.name, LOGNAME=user.name)
    reachable = [directory for directory in os.get_exec_path() if os.access(directory, os.X_OK)]
    os.environ["PATH"] = os.pathsep.join(reachable)
    if not os.access(os.getcwd(), os.X_OK):
        os.chdir("/")


def _everything_in(top: Path) -> t.Iterator[str]:
    for directory, _directories, names in os.walk(top):
        yield directory
        yield from (f"{directory}/{name}" for name in names)
