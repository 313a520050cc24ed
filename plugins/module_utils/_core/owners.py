"""Who, apart from root, could have changed a path."""

from __future__ import annotations

import os
import pwd
import stat
import typing as t
from pathlib import Path

_MOST_LINKS = 40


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
    for _step, facts in steps_to(path) if os.geteuid() == 0 else ():
        if facts.st_uid != 0:
            owner = facts.st_uid
        elif owner is None and only_root_enters(facts):
            return None
    return None if owner is None else User.of(owner)


def open_to_many(path: Path) -> Path | None:
    """A directory on the way to `path` in which a group, or everyone, can replace what is root's."""
    for step, facts in steps_to(path):
        if only_root_enters(facts):
            return None
        protected = facts.st_mode & stat.S_ISVTX and step != path
        if others_write(facts) and not protected:
            return step
    return None


def steps_to(path: Path | str) -> t.Iterator[tuple[Path, os.stat_result]]:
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


def only_root_enters(facts: os.stat_result) -> bool:
    group_enters = facts.st_mode & stat.S_IXGRP and facts.st_gid != 0
    others_enter = facts.st_mode & stat.S_IXOTH or group_enters
    return stat.S_ISDIR(facts.st_mode) and facts.st_uid == 0 and not others_enter


def others_write(facts: os.stat_result) -> bool:
    group_writes = facts.st_mode & stat.S_IWGRP and facts.st_gid != 0
    return not stat.S_ISLNK(facts.st_mode) and bool(facts.st_mode & stat.S_IWOTH or group_writes)
