"""A service's footprint, as /proc shows it: how many VMs it has, and on which ports they listen."""

from __future__ import annotations

import contextlib
import functools
import os
import typing as t
from pathlib import Path

from ..._core.owners import User
from ..._core.rollout_record import Footprint
from ..._host import privilege
from ..inspection.vms import Vm

_T = t.TypeVar("_T")
_LISTENING = "0A"


def ports_of(found: t.Sequence[Vm]) -> set[int]:
    """Return the TCP ports on which these processes listen."""
    ports: set[int] = set()
    for vm in found:
        with contextlib.suppress(FileNotFoundError):  # It has ended.
            ports.update(as_user_of(vm.pid, functools.partial(_listening_ports, vm.pid)))
    return ports


def footprint_of(found: t.Sequence[Vm]) -> Footprint:
    ports = ports_of(found)
    lowest, highest = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    dynamic = {port for port in ports if lowest <= port <= highest}
    return Footprint(len(found), sorted(ports - dynamic), len(dynamic))


def shortfall(before: Footprint, now: Footprint) -> str | None:
    """What has not come back."""
    if now.vms < before.vms:
        return f"{now.vms} of its {before.vms} VMs are running"
    if missing := sorted(set(before.ports) - set(now.ports)):
        return f"it no longer listens on port {', '.join(map(str, missing))}"
    if now.dynamic_ports < before.dynamic_ports:
        return f"it listens on {now.dynamic_ports} of its {before.dynamic_ports} ports in the dynamic range"
    return None


def as_user_of(pid: int, look: t.Callable[[], _T]) -> _T:
    """Call `look` as the process's user, if we are root. In a container root may be unable to read its details."""
    facts = os.stat(f"/proc/{pid}")
    is_another = os.geteuid() == 0 and facts.st_uid != 0
    return privilege.run_as(User.of(facts.st_uid)._replace(gid=facts.st_gid) if is_another else None, look)


def _listening_ports(pid: int) -> list[int]:
    sockets, ports = set(), []
    with contextlib.suppress(OSError):  # It may end at any time, as may each descriptor.
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                sockets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[3] == _LISTENING and f"socket:[{row[9]}]" in sockets:
                    ports.append(int(row[1].rpartition(":")[2], 16))
    return ports
