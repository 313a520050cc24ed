"""What `patch` writes into lock files, and takes out again if no host has kept the fix."""

from __future__ import annotations

import functools
import typing as t
from pathlib import Path

from ...module_utils._host.change import Result
from .._audit.report import Audit
from .._lockfile import file
from .._lockfile.entries import Lock, LockedRuntime, RuntimeKey
from .._locking import lock
from .._remote import Remote
from . import state
from .state import Group, Profile


def write(remote: Remote, groups: t.Sequence[Group]) -> Result:
    diffs = []
    for group in groups:
        if group.lock_key and group.entry:
            path = _path_of(group)
            before, after = file.update(path, functools.partial(_with, group.lock_key, group.entry))
            if before != after:
                group.replaced, group.has_written = before.runtimes.get(group.lock_key), True
                remote.say(f"{path}: {group.lock_key} is {group.entry.version} by {group.entry.method}.")
                diffs.append(lock.diff(path, before, after))
        state.shared().save(group.name, group)
    return {"changed": bool(diffs), "diff": diffs}


def take_back(remote: Remote, audit: Audit) -> None:
    """Or the next site.yml would try a runtime that has just been rolled back."""
    hosts = {host.name: host for host in audit.hosts}
    for group in state.shared().every(Group):
        if not (group.has_written and group.lock_key and group.entry):
            continue
        found = [hosts[name].found for name in group.hosts]
        may_have_it = any(one.problems or one.interrupted for one in found)
        if not may_have_it and not any(one.active and one.active.digest == group.entry.digest for one in found):
            file.update(_path_of(group), functools.partial(_with, group.lock_key, group.replaced))
            remote.say(f"{_path_of(group)}: no host has kept OTP {group.fix}, so the entry is as it was.")


def _path_of(group: Group) -> Path:
    return t.cast("Path", state.read(Profile, group.name).lock_path)


def _with(key: RuntimeKey, entry: LockedRuntime | None, old: Lock) -> Lock:
    others = {other: one for other, one in old.runtimes.items() if other != key}
    return Lock({**others, key: entry} if entry else others, old.companions)
