"""Real parts for the tests."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

# With this set, a local Python reads a pipelined module one byte at a time, which doubles the time of each task.
os.environ.pop("PYTHONUNBUFFERED", None)

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / ".work"
COLLECTIONS = WORK / "collections"
# The system's own Python: other users may run it, and it shows that hosts need nothing from pip.
HOST_PYTHON = os.environ.get("TEST_HOST_PYTHON") or shutil.which("python3", path="/usr/bin") or shutil.which("python3")


def need(*programs, root=False):
    """Skip, saying why, where a test cannot run. With CI=true a skip fails."""
    if root and os.geteuid() != 0:
        pytest.skip("needs root")
    for program in programs:
        if not shutil.which(program, path=os.environ["PATH"] + ":/usr/sbin:/sbin"):
            pytest.skip(f"needs {program}")


def sh(*argv, **options):
    done = subprocess.run([str(arg) for arg in argv], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{argv}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def snapshot(directory):
    """Every path below a directory with its size and time, to show that nothing was written."""
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in Path(directory).rglob("*")}


def processes_of(directory):
    """The pids of all processes whose command line, environment or working directory names a test's directory."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            facts = (entry / "cmdline").read_bytes() + (entry / "environ").read_bytes()
            if os.fsencode(directory) in facts + os.fsencode(os.readlink(entry / "cwd")):
                found.append(int(entry.name))
        except OSError:
            continue
    return [pid for pid in found if pid != os.getpid()]
