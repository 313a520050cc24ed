"""Changing one entry of a lock by compare and swap, and deciding when to change it back. Pure."""

from __future__ import annotations

import typing as t

from .._lockfile.entries import Lock, LockedRuntime, RuntimeKey
from .fleet import Fleet, is_older
from .plan import LockChange
from .progress import Progress


def swapped(lock: Lock, key: RuntimeKey, expected: LockedRuntime | None, entry: LockedRuntime | None) -> Lock:
    """Return the lock with `entry` under the key, or as it is if something else than `expected` is there by now."""
    if lock.runtimes.get(key) != expected:
        return lock
    others = {other: one for other, one in lock.runtimes.items() if other != key}
    return Lock({**others, key: entry} if entry else others, lock.companions)


def is_wanted(change: LockChange, before: Fleet, entry: LockedRuntime, ready: t.Container[str]) -> bool:
    """Tell whether to write the entry: a host runs it already, or is ready to."""
    return any(name in ready or _runs(before, name, entry) for name in change.hosts)


def is_to_be_undone(change: LockChange, entry: LockedRuntime, after: Fleet, progress: Progress) -> bool:
    """Tell whether no host has kept the entry's runtime. The next site.yml would then try it again."""
    if progress.is_superseded:  # The newer run has read this entry, and is rolling it out.
        return False
    unsure = [
        name for name in change.hosts if after.hosts[name].audited.problems or after.facts[name].found.interrupted
    ]
    may_have_it = any(name in progress.begun for name in unsure)
    return not may_have_it and not any(_runs(after, name, entry) for name in change.hosts)


def _runs(fleet: Fleet, name: str, entry: LockedRuntime) -> bool:
    active = fleet.hosts[name].active
    return bool(active and not is_older(active, entry))
