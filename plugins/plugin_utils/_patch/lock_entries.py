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
    hosts = {host.name: host.found for host in audit.hosts}
    active = {host.active.digest for host in hosts.values() if host.active}  # Several groups may share an entry.
    for group in state.shared().every(Group):
        if not (group.lock_key and group.entry) or group.entry.digest in active:
            continue
        if any(hosts[name].problems or hosts[name].interrupted for name in group.hosts):  # It may have the fix.
            continue
        path, failures = _path_of(group), [one.failure or "" for one in state.patients(group.hosts).values()]
        if group.has_written:
            file.update(path, functools.partial(_with, group.lock_key, group.replaced))
            remote.say(f"{path}: no host has kept OTP {group.fix}, so the entry is as it was.")
        elif any(failure.startswith("rolled back") for failure in failures):
            remote.warnings.append(
                f"{path} named OTP {group.fix} before this run, and no host has kept that. Restore the file from "
                "version control, or the next site.yml tries it again."
            )


def _path_of(group: Group) -> Path:
    return t.cast("Path", state.read(Profile, group.name).lock_path)


def _with(key: RuntimeKey, entry: LockedRuntime | None, old: Lock) -> Lock:
    others = {other: one for other, one in old.runtimes.items() if other != key}
    return Lock({**others, key: entry} if entry else others, old.companions)
