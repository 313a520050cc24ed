"""Changing what a test sees of this machine: its programs, users, mounts and Python packages."""

import contextlib
import os
import pwd
import signal
import sys

import pytest

from . import COLLECTIONS, need, processes_of, sh, until
from .ansible import ONLINE
from .otp import kept

NOBODY = pwd.getpwnam("nobody")


@pytest.fixture
def leave_no_process(directory):
    yield
    until(lambda: kill_all(directory))


def kill_all(directory):
    """Kill what a test has started, and tell whether all of it is gone."""
    for pid in processes_of(directory):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return not processes_of(directory)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def path_without(directory, *names):
    """A PATH with all of the system's programs but these."""
    (directory / "path").mkdir()
    for entry in os.scandir("/usr/bin"):
        if entry.name not in names:
            (directory / "path" / entry.name).symlink_to(entry.path)
    return directory / "path"


def with_python(directory, code):
    """An environment in which every Python first runs `code`."""
    (directory / "site").mkdir()
    (directory / "site/sitecustomize.py").write_text(code)
    return {"PYTHONPATH": f"{directory}/site:{COLLECTIONS}"}


def pip_packages(*requirements):
    """A directory for PYTHONPATH with these packages in it."""

    def make(directory):
        sh(sys.executable, "-m", "pip", "install", "-q", "--target", directory, *requirements, env=os.environ | ONLINE)

    return kept(f"pip-{requirements[0]}", make)


def give_to_nobody(path):
    need(root=True)
    path.mkdir(exist_ok=True)
    os.chown(path, NOBODY.pw_uid, NOBODY.pw_gid)
    return path


def read_only(home):
    """What to put before a command, so that it sees the home on a read-only mount."""
    need(root=True)
    return ["unshare", "-m", "sh", "-c", f'mount --bind -o ro {home} {home} && exec "$@"', "sh"]
