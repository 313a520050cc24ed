"""Finish or remove what dead runs left. Nothing that a live attempt uses is touched."""

from __future__ import annotations

import contextlib
import time
import typing as t

from ..._core.errors import BeamError
from ..._core.home import listed, notes_dir
from ..._core.observe import drafts, has_leftovers, partial_downloads
from ..._core.store import Failure, read_state
from ..._core.tree import Tree, is_name
from ..._events import outbox
from ..._host import durable
from ..._host.home import Home
from ..._host.locks import locked
from ..store import apply, state
from ..store.store import Store
from .lease import Lease, job_named, status_of

_UNVERIFIED_STAYS = 7 * 24 * 3600  # seconds


def recover(home: Home, check_mode: bool = False) -> bool:
    """True if a user would notice: a switch was finished, or deliveries resumed. Sweeping is no change."""
    store = Store(home)
    # The first look takes no lock, so that a run with nothing to do writes nothing.
    if not (has_leftovers(home) or outbox.resume(home, check_mode=True)) or home.is_read_only():
        return False
    if check_mode:
        return outbox.resume(home, check_mode=True) or store.unfinished_switch() is not None
    with home.lock():
        changed = apply.catch_up(store)
        sweep(home)
    return changed


def sweep(home: Home) -> None:
    """Call with the home's lock held."""
    store = Store(home)
    unpublished = store.unpublished()  # Listed first: whatever makes a tree is running, or leased, before it exists.
    leases = Lease.all_of(home)
    live = [lease for lease in leases if lease.cause_of_death() is None]
    dead = _note_the_dead(home, live)
    for lease in leases:
        if lease not in live and lease.cause_of_death():
            lease.end()
    running = _sweep_jobs(home, {lease.read().get("job") for lease in live})
    roots = _roots(store, unpublished, live, running)
    for tree in unpublished:
        if tree not in roots:
            store.discard(tree)
    for draft in drafts(home):
        durable.remove(draft, "draft")
    for partial in [] if live else partial_downloads(home):
        with contextlib.suppress(BeamError), locked(partial, timeout=0):  # Another home may share the directory.
            durable.remove(partial, "download")
    for name in listed(home, "pass"):
        if is_name(name) and not (store.directory / name).exists():
            (notes_dir(home) / f"pass-{name}").unlink(missing_ok=True)
    # Last, because on a full disk the removals above make the room for these records.
    for version, (status, failure) in dead.items():
        state.record(home, version, status, failure)


def _roots(store: Store, unpublished: list[Tree], live: list[Lease], running: list[str]) -> set[Tree]:
    """The unpublished trees that a job is filling, that an attempt may commit, or that the next run can verify."""
    wanted = {lease.name.request for lease in live}
    sealed = [tree for tree in store.published() if tree.request not in wanted and tree.record()]
    return {
        tree
        for tree in unpublished
        if any(name.endswith(tree.request) for name in running)
        or (tree.request in wanted and tree.record())
        or _awaits_verification(tree, sealed)
    }


def _awaits_verification(tree: Tree, sealed: list[Tree]) -> bool:
    """Until a later tree meets its request. An earlier one is what it was built to replace."""
    if not tree.unverified.exists():
        return False
    built = tree.unverified.stat().st_mtime
    replaced = any(other.request == tree.request and other.seal.stat().st_mtime >= built for other in sealed)
    return not replaced and time.time() - built < _UNVERIFIED_STAYS


def _note_the_dead(home: Home, live: list[Lease]) -> dict[str, tuple[str, Failure | None]]:
    """The status of each version that is recorded as installing, and that nobody installs."""
    installing = [name for name, entry in read_state(home)["versions"].items() if entry.get("status") == "installing"]
    alive = {lease.name.version for lease in live}
    return {version: status_of(home, version) for version in installing if version not in alive}


def _sweep_jobs(home: Home, awaited: t.Container[str | None]) -> list[str]:
    running = []
    for name in listed(home, "job"):
        job = job_named(home, name)
        if job.reap().state == "running":
            running.append(name)
        elif name not in awaited:
            job.forget()
    return running
