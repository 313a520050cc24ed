"""Tells the runs that are still going from those that have ended, by a lock that each holds.

Ansible's workers inherit the lock. So a run whose controller was killed lasts until its last task has ended.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path

from ...module_utils._host import durable
from ...module_utils._host.locks import locked
from .journal import WHAT


class RunLocks:
    def __init__(self, top: Path) -> None:
        self.own = os.urandom(6).hex()
        self._top, self._directory = top, top / ".runs"
        self._held: contextlib.ExitStack | None = None

    def hold_own(self) -> None:
        """Call it before this run's first entry is written."""
        if self._held:
            return
        durable.make_dirs(self._top, WHAT, 0o700)
        self._directory.mkdir(0o700, exist_ok=True)
        for other in os.listdir(self._directory):
            self._probe(other, remove_if_ended=True)
        held = contextlib.ExitStack()
        held.enter_context(locked(self._directory / self.own))
        self._held = held

    def release_own(self) -> None:
        if self._held:
            (self._directory / self.own).unlink(missing_ok=True)
            self._held.close()
            self._held = None

    def is_going(self, run: str) -> bool:
        return self._probe(run, remove_if_ended=False)

    def _probe(self, run: str, remove_if_ended: bool) -> bool:
        try:
            with open(self._directory / run, "rb") as stream:
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)  # Shared, or two that ask would see each other.
                if remove_if_ended:
                    os.unlink(stream.name)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False
