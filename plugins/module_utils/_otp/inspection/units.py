"""Reading systemd's units: their properties, their files, and whether one exists to run a VM."""

from __future__ import annotations

import os
import re
import typing as t

from ..._core.errors import BeamError, Code
from ..._host import processes, runner
from . import launch, procfs
from .view import read_regular

PATH_CHARACTER = r"[^\s\"'=:;]"
_BOOTED = "/run/systemd/system"  # It is there if systemd runs.
_LARGEST = 2**18  # bytes of a unit or a start script
_TIMEOUT = 60  # seconds
# What stands between systemd and a VM in start scripts, and what a VM leaves running beside itself.
_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_LAUNCHERS = (*_SHELLS, "env", "flock", "runuser", "su", "sudo", "run_erl", "heart", "epmd")


def is_booted() -> bool:
    return os.path.isdir(_BOOTED)


def show(names: t.Sequence[str], *properties: str) -> list[dict[str, str]]:
    """Return these properties of each unit, or with no names of systemd itself. They may hold a cookie."""
    shown = runner.run(["systemctl", "show", f"--property={','.join(properties)}", "--", *names], timeout=_TIMEOUT)
    if shown.code:
        cause = f"systemctl cannot show {', '.join(names) or 'its state'}: {shown.complaint}"
        raise BeamError(Code.COMMAND_FAILED, cause, "Check the unit's name, and that systemd answers.")
    return [_properties_in(block) for block in shown.text.split("\n\n")]


def _properties_in(block: str) -> dict[str, str]:
    """Parse `name=value` lines. The values of a repeated name, such as ExecStart, are joined."""
    found: dict[str, str] = {}
    for name, _equals, value in (line.partition("=") for line in block.splitlines()):
        found[name] = f"{found[name]} {value}" if name in found else value
    return found


def paths_in(text: str) -> list[str]:
    """Return the absolute paths in a unit's properties or in a script, leaving out its comments."""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    return list(dict.fromkeys(re.findall(rf"(?<!{PATH_CHARACTER})/{PATH_CHARACTER}+", "\n".join(lines))))


def texts_of(paths: t.Iterable[str]) -> dict[str, str]:
    """Return the contents of those paths that are small text files."""
    contents = {path: read_regular(path, _LARGEST, follow=True) for path in paths}
    return {path: one.decode(errors="replace") for path, one in contents.items() if one and b"\0" not in one}


def is_run_by(pid: int, unit: str) -> bool:
    """Tell whether the unit's main process is this VM or its launcher. A unit such as cron only contains it."""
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
