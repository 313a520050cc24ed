"""Finding and signalling processes, never by a bare pid: pids are reused."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import signal
import subprocess
import time
import typing as t
from pathlib import Path

# Inherited by all that a job starts, so that they can be found if their supervisor is killed.
MARKER = "ERLMCP_JOB"
SESSION = "ERLMCP_SESSION"  # A session's tools also have its id in this variable.
HAS_PROC = os.path.exists("/proc/self/stat")


class Process(t.NamedTuple):
    pid: int
    started: str  # With the pid, this names one process for good.
    parent: int = 0
    rss: int = 0

    def identity(self) -> list[t.Any]:
        return [self.pid, self.started]


Spare = t.Callable[[Process], bool]  # True for a process that is to outlive the job that started it.


def spare_none(_process: Process) -> bool:
    return False


@functools.cache
def boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""


def find(pid: int) -> Process | None:
    """The live process with this pid. A zombie is not alive."""
    if not HAS_PROC:
        return next((process for process in everyone() if process.pid == pid), None)
    try:
        # Not /proc/<pid>/stat, which QEMU's user-mode emulation makes up when a process reads its own.
        with open(f"/proc/{pid}/task/{pid}/stat", "rb") as stream:
            fields = stream.read().rpartition(b")")[2].split()
    except OSError:
        return None
    # A process whose first thread has ended reads as a zombie while the others run.
    if not fields or (fields[0] in (b"Z", b"X") and int(fields[17]) <= 1):
        return None
    return Process(pid, f"{boot_id()}/{int(fields[19])}", int(fields[1]), int(fields[21]) * os.sysconf("SC_PAGESIZE"))


def identify(pid: int) -> list[t.Any]:
    process = find(pid)
    return process.identity() if process else [pid, ""]


def is_alive(identity: t.Sequence[t.Any] | None) -> bool:
    if not identity:
        return False
    process = find(identity[0])
    return process is not None and process.started == identity[1]


def everyone() -> list[Process]:
    if HAS_PROC:
        found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
        return [process for process in found if process]
    with subprocess.Popen(["ps", "-axo", "pid=,ppid=,rss=,stat=,lstart="], stdout=subprocess.PIPE, text=True) as ps:
        rows = [line.split(None, 4) for line in ps.communicate()[0].splitlines()]
    return [
        Process(int(pid), started.strip(), int(parent), int(rss) * 1024)
        for pid, parent, rss, state, started in rows
        if not state.startswith("Z") and int(pid) != ps.pid
    ]


def descendants(pid: int) -> list[Process]:
    children: dict[int, list[Process]] = {}
    for process in everyone():
        children.setdefault(process.parent, []).append(process)
    found = children.pop(pid, [])
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def marker() -> dict[str, str]:
    """What to add to an allow-listed environment, so that its processes stay findable."""
    return {MARKER: os.environ[MARKER]} if MARKER in os.environ else {}


def marked(ref: str, variable: str = MARKER) -> list[Process]:
    wanted = f"{variable}={ref}".encode()
    found = []
    for process in everyone():
        with contextlib.suppress(OSError):
            if wanted in Path(f"/proc/{process.pid}/environ").read_bytes().split(b"\0"):
                found.append(process)
    return [process for process in found if process.pid != os.getpid()]


def send(identity: t.Sequence[t.Any], number: int) -> None:
    """Signal that very process, if it still lives."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        try:
            handle = os.pidfd_open(identity[0])
        except (AttributeError, OSError):
            if is_alive(identity):
                os.kill(identity[0], number)
            return
        try:
            if is_alive(identity):
                signal.pidfd_send_signal(handle, number)
        finally:
            os.close(handle)


def end(identity: t.Sequence[t.Any]) -> None:
    """Kill that very process, and wait until it is gone."""
    end_all(lambda: [Process(*identity)] if is_alive(identity) else [], 0)


def end_all(remaining: t.Callable[[], list[Process]], grace: float) -> None:
    """SIGTERM to all that `remaining` finds, and SIGKILL after `grace` seconds, until it finds none."""
    started = time.monotonic()
    asked = set()
    # Ten seconds of SIGKILL end all but a process that is stuck in the kernel, or that is not ours to signal.
    while (found := remaining()) and (waited := time.monotonic() - started) < grace + 10:
        for process in found:
            if waited >= grace:
                send(process.identity(), signal.SIGKILL)
            elif process[:2] not in asked:
                asked.add(process[:2])
                send(process.identity(), signal.SIGTERM)
        time.sleep(0.01)


def libc(name: str, *args: int) -> bool:
    """Make a Linux call that Python lacks. False where the system lacks it too."""
    try:
        import ctypes

        function = getattr(ctypes.CDLL(None, use_errno=True), name)
    except (ImportError, AttributeError, OSError):
        return False
    if function(*map(ctypes.c_long, args)) == 0:
        return True
    number = ctypes.get_errno()
    if name == "prctl" and number == errno.EINVAL:  # QEMU's user-mode emulation lacks some of its options.
        return False
    raise OSError(number, os.strerror(number))
