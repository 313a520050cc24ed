"""Replacing an epmd that still runs an old tree. It outlives the VMs, so a restart of the service leaves it behind."""

from __future__ import annotations

import contextlib
import os
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..._core.versions import major
from ..._host import epmd, locks, processes
from ..inspection import procfs, relinks, units
from ..inspection.view import View
from ..inspection.vms import Vm, discover_epmd
from . import systemd
from .commands import Command
from .service import Service, as_user_of, ports_of
from .stopped_units import StoppedUnits

_SETTINGS = ("ERL_EPMD_ADDRESS", "ERL_EPMD_PORT", "ERL_EPMD_RELAXED_COMMAND_CHECK")
_REGISTERS_AGAIN_FROM = 25  # From this OTP on, a node is known to register with a new epmd by itself.
_PATIENCE = 15  # seconds


@dataclass(frozen=True)
class PortMappers:
    """The port mappers of a service's home, and the tree that they should run."""

    service: Service
    tree: Tree

    def outdated(self) -> list[Vm]:
        """Return those that run another tree, a relinked release's own ERTS, or replaced files.

        One of a session's ends with the session's nodes.
        """
        service = self.service
        relinked = [root for root in service.releases if relinks.active(View(), root)]
        found = [one for one in discover_epmd(service.home) or () if not one.in_job and not one.container]
        found = [one for one in found if service.tree_of(one) or one.runtime.root in relinked]
        return [one for one in found if one.runs_replaced_files or self.service.tree_of(one) != self.tree]

    def replace(self) -> None:
        """Replace each outdated one with which no node is registered but the service's own.

        A node of the service that is still running must register again.
        """
        outdated = self.outdated()
        if not outdated:
            return
        vms = self.service.vms() if major(self.tree.version) >= _REGISTERS_AGAIN_FROM else []
        own_ports = ports_of(vms)
        for old in outdated:
            ports = ports_of([old])
            nodes = epmd.registered(min(ports)) if ports else None
            if nodes is None or not set(nodes.values()) <= own_ports:
                continue
            if self._restart_its_unit(old) or self._start_another(old):
                _wait_for(min(ports), nodes)

    def warnings(self) -> list[str]:
        """Return a sentence for each that is still outdated."""
        return [
            f"epmd stays on {'replaced files' if old.runs_replaced_files else f'OTP {old.runtime.version}'}, since "
            "another node is registered with it or the rollout cannot start it. To replace it, stop those nodes. Then "
            f"restart the unit that runs it; or end pid {old.pid}, and as {old.user} run "
            f"{self.service.home.root}/current/bin/epmd -daemon."
            for old in self.outdated()
        ]

    def _restart_its_unit(self, old: Vm) -> bool:
        if not old.unit or os.geteuid() != 0 or units.show([old.unit], "MainPID")[0]["MainPID"] != str(old.pid):
            return False
        # The restart is kept from the units that require it, but one that is bound to it stops all the same.
        own = self.service.unit and self.service.unit.name
        dependents = [name for name in systemd.active_dependents([old.unit]) if name != own]
        StoppedUnits(self.service.home).add([old.unit, *dependents])
        restart = Command(["systemctl", "restart", "--job-mode=ignore-requirements", "--", old.unit])
        try:
            restart.run("restart", self.service.recipe.timeout)
        except BeamError as error:
            cause = f"{old.unit}, which runs epmd, did not start again."
            raise BeamError(error.code, cause, f"Read `journalctl -u {old.unit}`.", **error.details) from None
        return True

    def _start_another(self, old: Vm) -> bool:
        """Start the tree's epmd as the same user, with the same addresses. One in the foreground is not ours to end."""
        owner, process = self.service.home.owner, processes.find(old.pid)

        def as_its_user() -> bool:
            arguments = list(filter(None, procfs.arguments(old.pid)[1:]))
            settings = {name: procfs.variable(old.pid, name) for name in _SETTINGS}
            if not process or "-daemon" not in arguments or None in settings.values():
                return False
            if owner and os.geteuid() != owner.uid:  # The home's owner could have written the program.
                return False
            processes.end(process.identity())
            clean = ["env", "-i", *(f"{name}={value}" for name, value in settings.items() if value)]
            Command([*clean, str(self.tree.path / "bin/epmd"), *arguments]).run("restart", _PATIENCE)
            return True

        with contextlib.suppress(FileNotFoundError):  # It has ended meanwhile.
            return as_user_of(old.pid, as_its_user)
        return False


def _wait_for(port: int, nodes: t.Collection[str]) -> None:
    def is_back() -> bool:
        registered = epmd.registered(port)
        return registered is not None and registered.keys() >= set(nodes)

    if not locks.wait_until(is_back, _PATIENCE):
        cause = f"The new epmd does not answer on port {port}, or the service has not registered with it."
        raise BeamError(Code.UNHEALTHY, cause, "Read the service's log.")
