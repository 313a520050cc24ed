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
    flags = os.O_NOFOLLOW | (os.O_RDWR | os.O_CREAT if create else os.O_RDONLY | os.O_NONBLOCK)
    with contextlib.ExitStack() as opened:
        descriptor = -1

        def take() -> bool:
            nonlocal descriptor
            opened.close()
            descriptor = os.open(path, flags, mode)
            opened.callback(os.close, descriptor)
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file between our open and our lock.
                return os.path.samestat(os.fstat(descriptor), os.stat(path))
            return False

        acquire(take, timeout, f"Another run has held {path}")
        yield descriptor


def is_held(path: Path) -> bool | None:
    """Tell whether some process holds the lock on `path`. None means that this user may not open the file."""
    try:
        with locked(path, timeout=0, create=False):
            return False
    except BeamError:
        return True
    except FileNotFoundError:
        return False
    except OSError:
        return None


def acquire(take: t.Callable[[], bool], timeout: float, who_holds: str) -> None:
    """Try `take` until it has the lock, or raise."""
    if not wait_until(take, timeout):
        raise BeamError(Code.LOCK_TIMEOUT, f"{who_holds} for over {timeout:g} s.", "Let it finish, then run again.")


def wait_until(succeeds: t.Callable[[], bool], timeout: float, longest_pause: float = 0.1) -> bool:
    """Try at least once, with growing pauses. False if the time runs out."""
    deadline, pause = time.monotonic() + timeout, longest_pause / 100
    while not succeeds():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause)
        pause = min(pause * 2, longest_pause)
    return True
