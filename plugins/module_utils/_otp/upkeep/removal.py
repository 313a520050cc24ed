"""Removing things on request: old trees, one version, or the cache. All of it works on a full disk."""

from __future__ import annotations

import typing as t

from ..._core.errors import BeamError, Code
from ..._core.home import notes_dir
from ..._core.intent import Prune, Uninstall
from ..._core.store import failed_versions
from ..._core.tree import Tree
from ..._core.versions import Wanted
from ..._host import durable
from ..._host.change import Change
from ..._host.home import Home
from ..attempt import recovery
from ..attempt.lease import Lease
from ..store import apply, state
from ..store.store import Store
from .host import Host


def prune(host: Host, keep: int, keep_versions: t.Sequence[Wanted]) -> Change:
    """Remove every tree that nothing needs, but for the named versions and the `keep` newest of the rest."""
    if keep < 0:
        raise BeamError(Code.INVALID_INPUT, f"keep is {keep}.", "Give 0 or more.")
    return _between_recoveries(host, lambda: host.change(Prune(keep, keep_versions)))


def uninstall(host: Host, wanted: Wanted) -> Change:
    """Remove the matching versions, active or not; or none of them, if one is needed."""
    if not wanted.exact and not wanted.prefix:
        raise BeamError(Code.INVALID_VERSION, '"latest" does not say what to remove.', "Name a version or a range.")

    def remove() -> Change:
        store = Store(host.home)
        # A link may outlive its tree, if somebody removed that by hand.
        known = dict.fromkeys([*store.published(), *store.links().values(), *_unverified(store)])
        return host.change(Uninstall([tree for tree in known if wanted.accepts(tree.version)]))

    change = _between_recoveries(host, remove)
    change.values.update(version=str(wanted), path=None, tree=None, method=None, digest=None, status="not_installed")
    return change


def clear_cache(host: Host) -> Change:
    """Forget downloads, remembered passes, unverified builds and failures. Installs stay."""
    return _between_recoveries(host, lambda: host.change_in_home(lambda home: _clear(home, host.check_mode)))


def refuse_while_installing(home: Home) -> None:
    if Lease.live(home):
        raise BeamError(Code.IN_USE, f"An install is under way in {home.root}.", "Let it finish, then run again.")


def _clear(home: Home, check_mode: bool) -> Change:
    store = Store(home)
    refuse_while_installing(home)
    files = sorted([*home.cache_dir.glob("downloads/OTP-*"), *notes_dir(home).glob("pass-*")])
    failed, unverified = failed_versions(home), _unverified(store)
    before = {"files": [*map(str, files), *(str(tree.path) for tree in unverified)], "failures": failed}
    change = Change(bool(files or failed or unverified), before={**before}, after={"files": [], "failures": []})
    if change.changed and not check_mode:
        with home.lock():
            refuse_while_installing(home)
            for path in files:
                durable.remove(path, "download")
            for tree in _unverified(store):
                store.discard(tree)
            state.forget_failures(home)
    return change


def _between_recoveries(host: Host, remove: t.Callable[[], Change]) -> Change:
    """On a full disk, recovery has to wait until the removal has made room."""

    def recover(home: Home) -> bool:
        with apply.unless_full():
            return recovery.recover(home, host.check_mode)
        return False

    def sweep(home: Home) -> None:
        with apply.unless_full(), home.lock():
            apply.catch_up(Store(home))
            recovery.sweep(home)

    recovered = host.in_home(recover)
    change = remove()
    if change.changed and not host.check_mode and host.home.root.exists():
        host.in_home(sweep)
    change.changed |= recovered
    return change


def _unverified(store: Store) -> list[Tree]:
    """Builds that are kept only so that a later run can verify them."""
    wanted = {lease.name.request for lease in Lease.live(store.home)}
    return [tree for tree in store.unpublished() if tree.unverified.exists() and tree.request not in wanted]
