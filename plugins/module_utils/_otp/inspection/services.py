"""Which of a host's VMs belong to a service, and which trees they run."""

from __future__ import annotations

import os

from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..._host import holds
from ..._host.home import Home
from . import vms
from .vms import Vm


def every_vm(home: Home) -> list[Vm]:
    found = vms.discover(home)
    if found is None:
        raise BeamError(
            Code.UNSUPPORTED_PLATFORM,
            "A rollout reads /proc to see what runs, and this host has none.",
            "Use the role otp, then restart the service.",
        )
    return found


def service_vms(home: Home, unit: str | None, wanted: Tree | None = None) -> list[Vm]:
    """The unit's VMs. With no unit, the home's; less those that a session holds, unless they run the `wanted` tree."""
    found = every_vm(home)
    if unit:
        return [vm for vm in found if vm.unit == unit]
    held = holds.held_versions(home)
    trees = ((vm, tree_of(home, vm)) for vm in found)
    return [vm for vm, tree in trees if tree and (tree == wanted or tree.version not in held)]


def tree_of(home: Home, vm: Vm) -> Tree | None:
    return Tree(home.root / "store" / os.path.basename(vm.tree)) if vm.tree else None
