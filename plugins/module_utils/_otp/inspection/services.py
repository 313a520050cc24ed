"""Which of a host's VMs belong to a service, which trees they run, and whether the service is up."""

from __future__ import annotations

import os
import typing as t
from dataclasses import replace

from ..._core.errors import BeamError, Code
from ..._core.rollout_record import ManagedService
from ..._host.home import Home
from ..model.reports import Origin, ServiceState
from . import procfs, units, vms
from .vms import Vm


class ServiceFacts(t.NamedTuple):
    state: ServiceState | None = None  # None if there is no service, or its VMs cannot be seen.
    unit: str | None = None  # The full name.
    properties: t.Mapping[str, str] = {}  # Of a unit that has no VM.


def every_vm(home: Home) -> list[Vm]:
    found = vms.discover(home)
    if found is None:
        raise BeamError(
            Code.UNSUPPORTED_PLATFORM,
            "A rollout reads /proc to see what runs, and this host has none.",
            "Use the role otp, then restart the service.",
        )
    return found


def service_vms(home: Home, unit: str | None, releases: t.Container[str | None] = ()) -> list[Vm]:
    """Return the unit's VMs.

    With no unit, return those of the home that no job of ours, such as a tool, started, and those of these releases.
    """
    if unit:
        return [vm for vm in every_vm(home) if vm.unit == unit]
    return [vm for vm in every_vm(home) if _is_services(home, vm) or (vm.runtime.root in releases and not vm.container)]


def read_state(home: Home, named: str | None, managed: ManagedService | None, running: list[Vm]) -> ServiceFacts:
    """Read the named unit, or else the service that rollouts manage. It asks systemd only about a unit with no VM."""
    unit = named or (managed.unit if managed else None)
    if not unit:
        if managed and is_up_by_command(home, managed, running):
            return ServiceFacts(ServiceState.UP)
        return ServiceFacts(ServiceState.DOWN if managed and not procfs.hides_processes() else None)
    with_vms = {vm.unit for vm in running}
    if (full_name := f"{unit.removesuffix('.service')}.service") in with_vms:
        return ServiceFacts(ServiceState.UP, full_name)
    wanted = ("Id", "LoadState", "ActiveState", "SubState", "ExecStart", "WorkingDirectory")
    shown = units.show([unit], *wanted)[0] if units.is_booted() else {}
    if shown.get("LoadState", "not-found") == "not-found":
        return ServiceFacts()
    if shown["Id"] in with_vms:  # It was named by an alias.
        return ServiceFacts(ServiceState.UP, shown["Id"])
    if shown["ActiveState"] in ("inactive", "deactivating"):
        return ServiceFacts(ServiceState.STOPPED, shown["Id"], shown)
    # The VM of a running unit may be hidden from this user, or be in a container. No rollout manages the latter.
    is_elsewhere = procfs.hides_processes() or not (managed and managed.unit == shown["Id"])
    is_up = shown["SubState"] == "running" and is_elsewhere
    return ServiceFacts(ServiceState.UP if is_up else ServiceState.DOWN, shown["Id"], shown)


def is_up_by_command(home: Home, managed: ManagedService, running: list[Vm]) -> bool:
    """Tell whether a service with no unit has a VM. A deploy or a rollback may have put it on a release's own ERTS."""
    lasting = [vm for vm in running if not vm.oneshot and not vm.container]
    return any(
        _is_services(home, vm) or (managed.release_paths and vm.runtime.origin is Origin.RELEASE) for vm in lasting
    )


def mark_oneshots(running: list[Vm], services: t.Iterable[str | None]) -> list[Vm]:
    """Mark the VMs that end by themselves, such as a timer's escript. The units in `services` have none."""
    known = {f"{name.removesuffix('.service')}.service" for name in services if name}
    oneshots = units.oneshots_among(sorted({vm.unit for vm in running if vm.unit and vm.runs_unit} - known))

    def is_oneshot(vm: Vm) -> bool:
        if vm.unit in known or (vm.unit and vm.runs_unit):
            return vm.unit in oneshots
        return not vm.container and units.is_waited_for(vm.pid, bool(vm.node))

    return [replace(vm, oneshot=is_oneshot(vm)) for vm in running]


def _is_services(home: Home, vm: Vm) -> bool:
    return bool(vm.tree and os.path.dirname(vm.tree) == str(home.root / "store")) and not vm.in_job
