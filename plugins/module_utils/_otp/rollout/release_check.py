"""Refusing a switch after which the service's release could not boot."""

from __future__ import annotations

import os

from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..inspection import releases, runtime, units
from ..inspection.view import View, as_text
from ..inspection.vms import Vm
from .host import RolloutHost
from .service import Service


def refuse_unbootable(host: RolloutHost, service: Service, target: Tree) -> None:
    """Raise if the service starts a release that has no ERTS, and needs other applications than the target has."""
    vms = service.vms()
    roots = _roots(service, vms)
    if not roots:
        return
    offered = _applications(target)
    in_use = [vm.runtime.applications or {} for vm in vms] or [_applications(host.current)]
    for root in roots:
        needs = releases.needs_of(root, {*offered, *in_use[0]})
        missing = [f"{name} {version}" for name, version in needs.items() if offered.get(name) != version]
        if not missing:
            continue
        cause = f"The release in {as_text(root)} has no ERTS of its own, and boots only with {', '.join(missing)}."
        if offered:
            cause += f" OTP {target.version} has other versions."
            remedy = (
                f"Build it again on OTP {target.version}, deploy it without a restart, and run this again. If the "
                "restart finds the new release in a way that we cannot see, set otp_allow_incompatible: true."
            )
        else:
            cause += f" A check cannot tell whether OTP {target.version} has those, since that is not installed."
            remedy = "Install it with the role otp and otp_activate=false, and check again."
        if not host.consent.allow_incompatible:
            raise BeamError(Code.INCOMPATIBLE, cause, remedy)
        host.warnings.append(cause)


def _roots(service: Service, vms: list[Vm]) -> list[str]:
    """Return the releases that the next start would boot. One may have been deployed since the VMs started."""
    booted = [
        found.root
        for vm in vms
        if (found := releases.booted_by(vm)) and runtime.borrowed(View(), found.root, found.boot)
    ]
    if vms and not booted:
        return []
    paths = units.paths_in(" ".join(word for command in service.recipe.restart for word in command.argv))
    return (releases.started_by(service.unit.name) if service.unit else releases.started_through(paths)) or booted


def _applications(tree: Tree | None) -> dict[str, str]:
    return runtime.libraries(View(), os.path.realpath(tree.path / "lib/erlang/lib"), {}) if tree else {}
