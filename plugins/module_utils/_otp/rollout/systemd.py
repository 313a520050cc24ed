"""What a turn asks of systemd, apart from the service's own unit."""

from __future__ import annotations

import contextlib
import os
import typing as t
from pathlib import Path

from ..._core.errors import BeamError
from ..._host import locks
from ..inspection import units
from .commands import Command

# The units that systemd stops together with a unit.
_STOPPED_WITH_IT = ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo")
_PATIENCE = 10  # seconds


def move_to_own_scope() -> None:
    """Leave the login session or the unit in which this process was started, so that their end does not kill it.

    Only root may do that. It needs the system bus, and a host without one has no logind to kill a session either.
    """
    if os.geteuid() != 0 or not units.is_booted():
        return
    scope = f"erlmcp-turn-{os.urandom(4).hex()}.scope"
    manager = ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"]
    properties = ["2", "PIDs", "au", "1", str(os.getpid()), "CollectMode", "s", "inactive-or-failed"]
    start = ["StartTransientUnit", "ssa(sv)a(sa(sv))", scope, "fail", *properties, "0"]
    with contextlib.suppress(BeamError):
        Command(["busctl", "call", *manager, *start]).run("status", _PATIENCE)
        locks.wait_until(lambda: scope in Path("/proc/self/cgroup").read_text(), _PATIENCE)


def is_shutting_down() -> bool:
    return units.is_booted() and any(one.get("SystemState") == "stopping" for one in units.show([], "SystemState"))


def active_dependents(names: t.Collection[str], also: t.Collection[str] = ()) -> list[str]:
    """Return the active units that stop when `names` do, with those of `also` that are active and their dependents."""
    seen = {*names, *also}
    pending, active = sorted(seen), set()
    while pending:
        shown = units.show(pending, "Id", "ActiveState", *_STOPPED_WITH_IT)
        active |= {one["Id"] for one in shown if one["ActiveState"] in ("active", "activating", "reloading")}
        pending = sorted(
            {name for one in shown for key in _STOPPED_WITH_IT for name in one.get(key, "").split()} - seen
        )
        seen.update(pending)
    return sorted(active - set(names))
