"""No borrowed privilege: who could have changed a path, and doing work as that user and not as root."""

from __future__ import annotations

import contextlib
import os
import pwd
import stat
import sys
import typing as t
from pathlib import Path

from . import bundle
from .forked import in_child

_T = t.TypeVar("_T")
_NOBODY = 65534
_MOST_LINKS = 40

_left_root = False


class User(t.NamedTuple):
    uid: int
    gid: int
    name: str
    directory: str

    @classmethod
    def of(cls, uid: int) -> User:
        try:
            entry = pwd.getpwuid(uid)
        except KeyError:
            return cls(uid, uid, str(uid), "/")
        return cls(uid, entry.pw_gid, entry.pw_name, entry.pw_dir)


def owner_on_the_way(path: Path | str) -> User | None:
    """When we are root: the last other user who owns `path`, or a directory or link that leads to it."""
    owner = None
    for _step, facts in _steps(path) if os.geteuid() == 0 else ():
        if facts.st_uid != 0:
            owner = facts.st_uid
        elif owner is None and _only_root_enters(facts):
            return None
    return None if owner is None else User.of(owner)


def open_to_many(path: Path) -> Path | None:
    """A directory on the way to `path` in which a group, or everyone, can replace what is root's."""
    for step, facts in _steps(path):
        if _only_root_enters(facts):
            return None
        protected = facts.st_mode & stat.S_ISVTX and step != path
        if _others_write(facts) and not protected:
            return step
    return None


def author_of(program: Path, directories: t.Iterable[Path]) -> User | None:
    """When we are root: the user to run `program` as, if others could have written it or what it loads."""
    if os.geteuid() != 0 or any(_only_root_enters(facts) for _step, facts in _steps(program.parent)):
        return owner_on_the_way(program)
    owner = owner_on_the_way(program)
    writers = {owner.uid} if owner else set()
    loaded = [entry for directory in directories for entry in _everything_in(directory)]
    for path in [str(program), *loaded]:
        with contextlib.suppress(OSError):
            facts = os.stat(path)
            writers.add(_NOBODY if _others_write(facts) and facts.st_uid == 0 else facts.st_uid)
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


def has_left_root() -> bool:
    """Whether this process began as root, and now works for another user."""
    return _left_root


def _adopt_environment(user: User) -> None:
    global _left_root
    _left_root = True
    os.environ.update(HOME=user.directory, USER=user.name, LOGNAME=user.name)
    for name in ("TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "MAMBA_ROOT_PREFIX"):
        if not os.access(os.environ.get(name, "/"), os.W_OK):
            os.environ.pop(name, None)
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]  # It remembers root's directory.
    reachable = [directory for directory in os.get_exec_path() if os.access(directory, os.X_OK)]
    os.environ["PATH"] = os.pathsep.join(reachable)
    if not os.access(os.getcwd(), os.X_OK):
        os.chdir("/")


def _steps(path: Path | str) -> t.Iterator[tuple[Path, os.stat_result]]:
    """Each directory and link that the kernel passes on its way to `path`, as far as they exist."""
    here, ahead, links = Path("/"), list(Path(path).absolute().parts[1:]), 0
    while ahead and links < _MOST_LINKS:
        step = Path(os.path.normpath(here / ahead.pop(0)))
        try:
            facts = step.lstat()
        except OSError:
            return
        yield step, facts
        if stat.S_ISLNK(facts.st_mode):
            links += 1
            ahead[:0] = Path(os.readlink(step)).parts
        else:
            here = step


def _only_root_enters(facts: os.stat_result) -> bool:
    group_enters = facts.st_mode & stat.S_IXGRP and facts.st_gid != 0
    others_enter = facts.st_mode & stat.S_IXOTH or group_enters
    return stat.S_ISDIR(facts.st_mode) and facts.st_uid == 0 and not others_enter


def _others_write(facts: os.stat_result) -> bool:
    group_writes = facts.st_mode & stat.S_IWGRP and facts.st_gid != 0
    return not stat.S_ISLNK(facts.st_mode) and bool(facts.st_mode & stat.S_IWOTH or group_writes)


def _everything_in(top: Path) -> t.Iterator[str]:
    for directory, _directories, names in os.walk(top):
        yield directory
        yield from (f"{directory}/{name}" for name in names)
