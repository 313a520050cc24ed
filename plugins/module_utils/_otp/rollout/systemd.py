"""What a turn asks of systemd, apart from the service's own unit."""

from __future__ import annotations

import contextlib
import os
import shlex
import typing as t
from pathlib import Path

from ..._core.errors import BeamError
from ..._host import locks
from ..inspection import units
from .commands import Command

RUNNING = ("active", "activating", "reloading")
# The units that systemd stops together with a unit.
_STOPPED_WITH_IT = ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo")
_PATIENCE = 10  # seconds
_LONGEST_SHUTDOWN = 600  # seconds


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
    """Tell whether the host is going down. Late in a shutdown, systemd no longer answers."""
    try:
        return units.is_booted() and units.show([], "SystemState")[0].get("SystemState") == "stopping"
    except BeamError:
        return True


def wait_out_shutdown() -> None:
    """If the host is going down, wait to be killed, so that the turn goes on from its record after the boot."""
    locks.wait_until(lambda: not is_shutting_down(), _LONGEST_SHUTDOWN, longest_pause=1)


def active_dependents(names: t.Collection[str], also: t.Collection[str] = ()) -> list[str]:
    """Return the active units that stop when `names` do, with those of `also` that are active and their dependents."""
    seen = {*names, *also}
    pending, active = sorted(seen), set()
    while pending:
        shown = units.show(pending, "Id", "ActiveState", *_STOPPED_WITH_IT)
        active |= {one["Id"] for one in shown if one["ActiveState"] in RUNNING}
        listed = " ".join(one.get(key, "") for one in shown for key in _STOPPED_WITH_IT)
        pending = sorted(set(shlex.split(listed)) - seen)  # systemctl quotes a name that has an escape in it.
        seen.update(pending)
    return sorted(active - set(names))


def transient(names: t.Sequence[str]) -> list[str]:
    """Return those units that systemd forgets once they stop, such as the ones that systemd-run makes."""
    return [one["Id"] for one in units.show(names, "Id", "Transient") if one["Transient"] == "yes"] if names else []
