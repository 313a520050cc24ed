"""Getting a service to run a tree: its restart, if it needs one, and the wait until it is seen to be healthy."""

from __future__ import annotations

import functools
import time
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code
from ..._core.rollout_record import Footprint
from ..._core.tree import Tree
from ..._host import processes
from ..._host.crash import crash_point
from . import commands, systemd
from .host import RolloutHost
from .port_mapper import PortMappers
from .service import Service

_SETTLE = 3  # With no health command, the seconds for which the service must stay up.


@dataclass(frozen=True)
class Restart:
    host: RolloutHost
    service: Service

    def onto(self, tree: Tree, expected: Footprint, must_end: t.Sequence[tuple[int, str]] = ()) -> None:
        """Restart the service unless it runs the tree already, and wait until it is healthy."""
        service = self.service
        self.host.stopped_units.start_port_mappers(service.recipe.timeout)
        found, port_mappers = service.vms(), PortMappers(service, tree)
        too_few = len(found) < (1 if service.recipe.health else max(expected.vms, 1))
        is_stale = bool(must_end and (survivors(must_end) or service.on_replaced_files()))
        if too_few or is_stale or not all(service.is_on(vm, tree) for vm in found):
            crash_point("service:restart")
            self._restart(port_mappers)
            crash_point("service:restarted")
        else:
            service.wait_until_started()
        commands.until_it_passes(functools.partial(self._probe, tree, expected, must_end), service.recipe.timeout)
        port_mappers.replace()

    def _restart(self, port_mappers: PortMappers) -> None:
        """Restart the service. If an old epmd runs, stop the service's unit first, and replace epmd meanwhile.

        A restart command offers no such moment. Nor does a unit that others depend on, since only in one restart does
        systemd bring them all back. Then epmd is replaced once the service runs again.
        """
        unit = None if self.service.recipe.restart else self.service.unit
        if unit and port_mappers.outdated() and not systemd.active_dependents([unit.name]):
            unit.systemctl("stop", self.service.restart_seconds)
            crash_point("service:stopped")
            port_mappers.replace()
        self.service.restart()

    def _probe(self, tree: Tree, expected: Footprint, must_end: t.Sequence[tuple[int, str]], seconds: float) -> None:
        service = self.service
        if old := survivors(must_end):
            raise BeamError(Code.UNHEALTHY, f"The old VM, pid {old[0]}, is still running.", "The restart must stop it.")
        before = service.confirm(tree, bool(expected.vms))
        service.check_health(seconds)
        if before and not service.recipe.health:
            service.refuse_shortfall(expected)
            time.sleep(_SETTLE)
            service.refuse_shortfall(expected)
        stayed = before & service.confirm(tree, bool(expected.vms))
        if len(stayed) < (min(expected.vms, 1) if service.recipe.health else expected.vms):
            raise BeamError(Code.UNHEALTHY, f"{service.name} keeps restarting.", "Read its log.")


def survivors(vms: t.Sequence[tuple[int, str]]) -> list[int]:
    """Return the pids of those VMs that still run."""
    return [pid for pid, started in vms if processes.is_alive((pid, started))]
