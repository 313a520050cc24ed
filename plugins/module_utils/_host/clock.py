"""Time stamps that other processes can read, and that setting the clock does not disturb."""

from __future__ import annotations

import math
import time
import typing as t

from .processes import boot_id


def stamp() -> list[t.Any]:
    return [boot_id(), time.clock_gettime(time.CLOCK_MONOTONIC)]


def age(then: t.Sequence[t.Any] | None) -> float:
    """Seconds since a stamp; infinite if there is none, or it is from before the last boot."""
    boot, now = stamp()
    return now - then[1] if then and then[0] == boot and then[1] <= now else math.inf


def utc_now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
