"""Locks that the kernel holds, so that a dead process holds none."""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
import typing as t
from pathlib import Path

from .._core.errors import BeamError, Code


@contextlib.contextmanager
def locked(path: Path, timeout: float = 120, mode: int = 0o600, create: bool = True) -> t.Iterator[int]:
    """Hold the lock on `path`, whose directory exists, and yield its descriptor. Not re-entrant.

    Without `create` it is only read, for root in a directory where another user decides what that file is.
    """
    descriptor = _acquire(path, timeout, os.O_RDWR | os.O_CREAT if create else os.O_RDONLY | os.O_NONBLOCK, mode)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _acquire(path: Path, timeout: float, flags: int, mode: int) -> int:
    deadline = time.monotonic() + timeout
    pause = 0.001
    while True:
        descriptor = os.open(path, flags | os.O_NOFOLLOW, mode)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder may have removed the file between our open and our lock.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        except (BlockingIOError, FileNotFoundError):
            pass
        os.close(descriptor)
        if time.monotonic() >= deadline:
            raise BeamError(
                Code.LOCK_TIMEOUT,
                f"Another run has held {path} for over {timeout:g} s.",
                "Let it finish, then run again.",
            )
        time.sleep(pause)
        pause = min(pause * 2, 0.1)
