"""A rollout that points the service's built releases at the new runtime, or gives them their own boot files back."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code, explain
from ..._core.rollout_record import HostProgress
from ..._core.store import ReadOnlyStore
from ..._core.tree import Tree
from ..._host import durable
from ..._host.home import Home
from ..inspection import dependents, relinks, runtime, services, units
from ..inspection.procfs import Launch
from ..inspection.relinks import Listed, Relink
from ..inspection.view import View, as_text
from ..inspection.vms import Vm
from ..model.reports import Origin, RelinkMode
from ..relink import boot_files, changes
from ..relink.refusals import Checks
from ..relink.release import BuiltRelease
from .host import RolloutHost
from .service import Expected, Service, as_user_of

_T = t.TypeVar("_T")
_UNIT = re.compile(r"\w[\w.:-]*(@\w[\w.:-]*)?", re.ASCII)


def find_relinking(
    host: RolloutHost, service: Service, mode: RelinkMode, trusted: t.Collection[str]
) -> Relinking | None:
    """Return the relinking that this run asks for. One that a turn has begun is finished, whatever the run asks."""
    if progress := host.progress:
        return Relinking(host, service, progress.undoes_relinks, trusted) if progress.releases else None
    relinking = Relinking(host, service, mode is RelinkMode.UNDO, trusted)
    return relinking if mode is not RelinkMode.OFF and relinking.roots() else None


@dataclass(frozen=True)
class Relinking:
    host: RolloutHost
    service: Service
    undoes: bool
    trusted: t.Collection[str]

    def seen(self, service: Service, going_back: bool = False) -> Service:
        """Return the service with its releases, whose VMs may run an OTP of their own."""
        expects = Expected.AS_ON_DISK if going_back else Expected.AS_BUILT if self.undoes else Expected.PATCHED
        return dataclasses.replace(service, expects=expects, releases=self._of_service())

    def roots(self) -> list[str]:
        """Return the releases of the service, and any other that runs now and would not boot once `current` has moved.

        They are looked for each time, since a deploy may have moved a link.
        """
        others = [] if self.undoes else [vm for vm in services.every_vm(self.host.home) if vm.ours and not vm.in_job]
        borrowers = [root for vm in others for root in _started_for(vm) if runtime.borrowed(View(), root)]
        return list(dict.fromkeys([*self._of_service(), *borrowers]))

    def paths(self) -> list[str]:
        """Return paths from which the audit, which has no commands, can tell what the service would start."""
        return self._restart_paths() or self._of_service()

    def is_pending(self, tree: Tree) -> bool:
        return bool(self._pending(tree))

    def has_leftovers(self) -> bool:
        return any(changes.leftovers(BuiltRelease(root), self._in_use()) for root in self.roots())

    def refuse_early(self) -> None:
        """Raise what can be told before `patch` has chosen a version: about a release that runs its own ERTS.

        One that has been rebuilt on a later OTP than the active one may need no relink, and only the plan can tell.
        """
        running = {(vm.runtime.root, vm.runtime.version) for vm in services.every_vm(self.host.home)}
        for release in map(BuiltRelease, self._of_service()):
            runs_own = not release.active and release.erts and (release.root, release.own_runtime.version) in running
            if runs_own and not release.is_ahead_of(self.host.current):
                self._refuse_unfit(release, None)

    def prepare(self, tree: Tree) -> bool:
        """Raise unless each release can be relinked, and make its new boot files. True if that has changed the host."""
        pending = self._pending(tree)
        for release in pending:
            self._refuse_unfit(release, tree)
        if self.undoes or not tree.record():
            return False
        self._refuse_unreachable(tree)
        if self.host.host.check_mode:
            for release in pending:
                self._checks(release, tree).refuse_changed(tree)
            return False
        made = [self._as_owner(release, functools.partial(self._add, tree)) for release in pending]
        return any(made)

    def switch_early(self, tree: Tree) -> bool:
        """Relink while the service still runs, which costs it no time out of service.

        An undone release may boot only once `current` has moved, so that has to wait for switch().
        """
        return not self.undoes and self.switch(tree)

    def switch(self, tree: Tree) -> bool:
        """Make each release's next start use the tree, or its own boot files. True if that changes one."""
        pending = self._pending(tree)
        try:
            for release in pending:
                self._checks(release, tree).refuse_edited()
                if self.undoes:
                    self._as_owner(release, changes.undo)
                else:
                    self._relink(release, tree)
        except (BeamError, OSError) as caught:  # Whatever it is, it must not count against the new runtime.
            error = explain(caught)
            code = error.code if error.code is Code.WORKER_CRASHED else Code.CANNOT_RELINK
            raise BeamError(code, error.cause, error.remedy) from None
        return bool(pending)

    def go_back(self, progress: HostProgress) -> Tree:
        """Take back the turn's renames, but for a file that a deploy has replaced since. Returns the tree to activate.

        That is the turn's way back, unless a release that was deployed meanwhile boots only on another.
        """
        for release in map(BuiltRelease, dict.fromkeys([*progress.releases, *self._of_service()])):
            if relink := self._to_take_back(release, progress.target):
                self._as_owner(release, functools.partial(changes.switch_back, relink=relink))
        trees = [progress.previous or progress.target, progress.target, *ReadOnlyStore(self.host.home).preferred()]
        roots = self._of_service()
        return next((tree for tree in trees if all(dependents.boots_on(root, tree) for root in roots)), trees[0])

    def note_undone(self) -> None:
        """Record the runtime of each undone relink as rolled back, so that `patch` does not put it back."""
        undone = [self._undone(release) for release in map(BuiltRelease, self._of_service())] if self.undoes else []
        for relink in filter(None, undone):
            self.host.note_rollback(relink.tree)

    def tidy(self) -> bool:
        """Remove the directories of ours that nothing needs. The service is up by now, so a failure is a warning."""
        try:
            in_use = self._in_use()
            untidy = [release for release in map(BuiltRelease, self.roots()) if changes.leftovers(release, in_use)]
            for release in untidy:
                self._as_owner(release, functools.partial(changes.tidy, in_use=in_use))
            listed = relinks.listed_in(self.host.home)
            if gone := [one for one in listed if not os.path.lexists(one.directory)]:
                self.host.write(lambda journal: _update_list(journal.home, [], gone))
        except (BeamError, OSError) as error:
            self.host.warnings.append(f"Old boot files of a relink could not be removed. {explain(error).message}")
            return False
        return bool(untidy or gone)

    def _restart_paths(self) -> list[str]:
        """Return the paths through which the restart command starts releases, itself or through units."""
        words = self.service.recipe.restart_words
        whole = [word for word in words if os.path.isabs(word)]  # They may have spaces.
        named = dependents.leading_to_releases([*whole, *units.paths_in(" ".join(words))])
        restarted = [unit for command in self.service.recipe.restart for unit in _units_restarted_by(command.argv)]
        return list(dict.fromkeys([*named, *(path for unit in restarted for path in dependents.start_paths(unit))]))

    def _of_service(self) -> list[str]:
        """Return the releases that the service's next start would boot, or else those that it runs or has run."""
        service, home = self.service, self.host.home
        if service.unit:
            return dependents.started_by(service.unit.name) or _booted(service.vms())
        words = self.service.recipe.restart_words
        vms = services.every_vm(home)
        in_units = [vm for vm in vms if vm.unit and {vm.unit, vm.unit.removesuffix(".service")} & {*words}]
        named = dependents.started_through(self._restart_paths())
        named += [root for vm in in_units for root in _started_for(vm)]
        earlier = [one.root for one in relinks.listed_in(home) if runtime.is_release(View(), one.root)]
        return list(dict.fromkeys(named or _booted(service.vms()) or earlier))

    def _pending(self, tree: Tree) -> list[BuiltRelease]:
        releases = map(BuiltRelease, self.roots())
        return [one for one in releases if (one.active if self.undoes else one.needs_relink(tree))]

    def _checks(self, release: BuiltRelease, tree: Tree | None) -> Checks:
        return Checks(release, self.host.home, self.trusted, tree)

    def _refuse_unfit(self, release: BuiltRelease, tree: Tree | None) -> None:
        if self.undoes:
            self._checks(release, tree).refuse_edited()
        else:
            unit = self.service.unit and self.service.unit.name
            self._checks(release, tree).refuse_unfit(unit if release.root in self._of_service() else None)
        changes.refuse_borrowed_privilege(release, self.host.home)

    def _refuse_unreachable(self, tree: Tree) -> None:
        for vm in self.seen(self.service).vms():
            if not as_user_of(vm.pid, functools.partial(os.access, tree.path / "bin/erl", os.X_OK)):
                cause = f"{vm.user}, who runs the service, cannot run the programs in {as_text(str(tree.path))}."
                raise BeamError(Code.CANNOT_RELINK, cause, "Use a home that all can read, such as /opt/erlmcp.")

    def _as_owner(self, release: BuiltRelease, work: t.Callable[[BuiltRelease], _T]) -> _T:
        return changes.as_owner(release, self.host.home, work)

    def _add(self, tree: Tree, release: BuiltRelease) -> bool:
        """Make the directory, unless it is there. Its name vouches that these very files have passed the comparison."""
        relink, checks = release.relink_to(tree), self._checks(release, tree)
        if relink in release.relinks:
            return False
        checks.refuse_changed(tree)
        changes.add(release, relink, boot_files.for_tree(checks, tree), boot_files.relinked_file(release, relink))
        return True

    def _relink(self, release: BuiltRelease, tree: Tree) -> None:
        checks = self._checks(release, tree)
        if not release.starter or release.relink_to(tree) not in release.relinks:  # A deploy has come since prepare().
            self._refuse_unfit(release, tree)
            self._as_owner(release, functools.partial(self._add, tree))
        relink, built_on = release.relink_to(tree), next((one.path.name for one in checks.references()), None)
        self.host.write(
            lambda journal: _update_list(journal.home, [Listed(relink.directory, tree.path.name, built_on)])
        )
        self._as_owner(release, functools.partial(changes.switch, relink=relink))

    def _to_take_back(self, release: BuiltRelease, target: Tree) -> Relink | None:
        if self.undoes:
            return self._undone(release)
        active = release.active
        return active if active and active.tree == target and release.is_untouched(active) else None

    @staticmethod
    def _undone(release: BuiltRelease) -> Relink | None:
        """Return the relink that has just been undone, unless a deploy has come since."""
        undone = (one for one in release.relinks if one.is_named_in(release.read(f"{one.directory}/{relinks.BEFORE}")))
        fitting = (one for one in undone if release.starter and release.relink_to(one.tree) == one)
        return None if release.active else next(fitting, None)

    def _in_use(self) -> set[str]:
        boots = (Launch.of(vm.pid).boot for vm in services.every_vm(self.host.home))
        return {os.path.realpath(boot) for boot in boots if boot}


def _units_restarted_by(argv: t.Sequence[str]) -> list[str]:
    """Return the system's units in a command such as `sudo systemctl restart a b`."""
    if "systemctl" not in map(os.path.basename, argv) or "restart" not in argv or "--user" in argv:
        return []
    return [word for word in argv[argv.index("restart") + 1 :] if _UNIT.fullmatch(word)]


def _booted(vms: t.Iterable[Vm]) -> list[str]:
    """Return the roots of the releases that these VMs run."""
    roots = []
    for vm in (vm for vm in vms if not vm.container):
        booted = dependents.booted_by(vm)
        root = vm.runtime.root if vm.runtime.origin is Origin.RELEASE else booted and View().resolve(booted.root)
        roots += [root] if root and runtime.is_release(View(), root) else []
    return list(dict.fromkeys(roots))


def _started_for(vm: Vm) -> list[str]:
    """Return the releases that would take a VM's place, if it runs a release and were restarted."""
    booted = _booted([vm])
    return (dependents.started_by(vm.unit) if booted and vm.unit and vm.runs_unit else []) or booted


def _update_list(home: Home, added: t.Sequence[Listed], removed: t.Container[Listed] = ()) -> None:
    with home.lock():
        kept = {one.directory: one for one in [*relinks.listed_in(home), *added] if one not in removed}
        if kept:
            durable.write_record(
                relinks.list_file(home), {"relinks": [one._asdict() for one in kept.values()]}, "relinks"
            )
        else:
            durable.remove(relinks.list_file(home), "relinks")
