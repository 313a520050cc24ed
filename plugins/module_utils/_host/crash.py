"""Crash points: places where a crash test may stop us."""

from __future__ import annotations

import os
import signal


def crash_point(label: str) -> None:
    if os.environ.get("FIRST_PHASE") == "EXECUTION" and os.environ.get("FIRST_CRASH_TARGET") == label:
        os.kill(os.getpid(), signal.SIGKILL)
