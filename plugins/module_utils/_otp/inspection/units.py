"""Whether a systemd unit exists to run a VM, or only happens to contain it, as cron.service and user@.service do."""

from __future__ import annotations

import os

from ..._host import processes
from . import launch, procfs

# What stands between systemd and a VM in start scripts, and what a VM leaves running beside itself.
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_LAUNCHERS = (*_SHELLS, "env", "flock", "runuser", "su", "sudo", "run_erl", "heart", "epmd")


def is_run_by(pid: int, unit: str) -> bool:
    """Whether the unit's main process is this VM or its launcher, so that restarting the unit restarts no more."""
    members = {process.pid: process for process in processes.everyone() if procfs.unit(process.pid) == unit}
    # A detached VM has no parent in the unit, so the processes that systemd started or adopted count too.
    others = {member.pid for member in members.values() if member.parent not in members}
    ancestor = members.get(pid)
    while ancestor and (ancestor := members.pop(ancestor.parent, None)):
        others.add(ancestor.pid)
    return all(_is_launcher(other) or launch.is_emulator(other) for other in others - {pid})


def _is_launcher(pid: int) -> bool:
    """By argv[0], which anybody may read, and which for a script is its interpreter."""
    return os.path.basename(procfs.arguments(pid)[0]) in _LAUNCHERS
