"""Whether any process uses a tree."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from ..._host import processes, runner


def users(trees: list[Path]) -> dict[Path, str]:
    """For each tree that is in use, or may be, the reason to keep it."""
    try:
        seen = _from_proc() if processes.HAS_PROC else _from_ps()
    except OSError as error:
        return dict.fromkeys(trees, f"cannot tell whether a process uses it ({error})")
    return {tree: f"used by process {pid}" for pid, text in seen.items() for tree in trees if bytes(tree) in text}


def _from_proc() -> dict[int, bytes]:
    if not os.path.exists("/proc/1/cmdline"):
        raise PermissionError("/proc hides other users' processes")
    seen = {}
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
        # Anybody may read a command line, and a VM's names its root. The rest is for the owner and root.
        parts = []
        with contextlib.suppress(OSError):
            parts.append(Path(f"/proc/{pid}/cmdline").read_bytes())
            parts += [os.readlink(f"/proc/{pid}/{link}".encode()) for link in ("exe", "cwd")]
            with open(f"/proc/{pid}/maps", "rb") as maps:
                parts += {line.partition(b" /")[2] for line in maps if b"/store/" in line}
        seen[pid] = b"\n/".join(parts)
    return seen


def _from_ps() -> dict[int, bytes]:
    listing = runner.run(["ps", "-axww", "-o", "pid=,args="], env=os.environ)  # The C locale would escape paths.
    if listing.code:
        raise OSError(f"ps failed: {listing.complaint}")
    return {int(row.split()[0]): row for row in listing.stdout.splitlines()}
