"""Which of a host's VMs belong to a service, and which trees they run."""

from __future__ import annotations

import os

from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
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


def service_vms(home: Home, unit: str | None) -> list[Vm]:
    """Return the unit's VMs. With no unit, return those of the home that no job of ours, such as a tool, started."""
    return [vm for vm in every_vm(home) if (vm.unit == unit if unit else vm.ours and not vm.in_job)]


def tree_of(home: Home, vm: Vm) -> Tree | None:
    return Tree(home.root / "store" / os.path.basename(vm.tree)) if vm.tree else None
