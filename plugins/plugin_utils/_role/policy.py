"""What the role's rescue does about a failure. Pure."""

from __future__ import annotations

import dataclasses
import typing as t
from dataclasses import dataclass

from ...module_utils._core.errors import Code, Policy
from .fleet import HostState, Skip, Why, after_skipping


class Failure(t.NamedTuple):
    task: str  # the step, or the worker's name
    why: Why
    builder: str | None = None  # the other host that the task ran on
    method: str | None = None  # that was being tried
    artifact: str | None = None  # that was being unpacked
    no_room: bool = False  # The checks before a build found too little space.


class Restarts(t.NamedTuple):
    times: t.Sequence[float] = ()
    refetched: bool = False


@dataclass(frozen=True)
class RestartLimits:
    intensity: int  # At most this many restarts
    period: float  # in this many seconds,
    most_restarts: int  # and this many in all, because a build outlasts the period.

    def allow(self, code: Code, earlier: Restarts, now: float) -> Restarts | None:
        """The restarts with this one, or None if the host is to fail."""
        if code.policy is Policy.REFETCH and not earlier.refetched:
            return Restarts(earlier.times, refetched=True)
        recent = [then for then in earlier.times if now - then < self.period]
        if code.policy is Policy.RESTART and len(earlier.times) < self.most_restarts and len(recent) < self.intensity:
            return Restarts([*earlier.times, now], earlier.refetched)
        return None


def cannot_compile(why: Why, no_room: bool) -> bool:
    """Whether the host lacks the compiler, the network or the room, so that another host or method may still serve."""
    return why.code.policy is Policy.SKIP or no_room


def next_pass(host: HostState, failure: Failure) -> HostState | None:
    """The host's state for another pass within its attempt. None if the attempt is over."""
    why, policy = failure.why, failure.why.code.policy
    if policy is Policy.RESTART:
        return None
    if failure.artifact:
        usable_elsewhere = why.code.is_bad_runtime or why.code is Code.UNAVAILABLE
        return dataclasses.replace(host, rejected=(*host.rejected, failure.artifact)) if usable_elsewhere else None
    if failure.method:
        return (
            after_skipping(host, Skip(failure.method, why))
            if policy is Policy.SKIP or why.code.is_bad_runtime
            else None
        )
    if failure.builder or why.code is Code.NOT_SHARED:
        return dataclasses.replace(host, waits=host.waits + 1)
    if failure.task == "share":
        return dataclasses.replace(host, alone=True)
    if failure.task in ("otp_fetch", "otp_build") and cannot_compile(why, failure.no_room):
        return dataclasses.replace(host, unable=why)
    return None
