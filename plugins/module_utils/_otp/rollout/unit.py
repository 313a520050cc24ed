"""A systemd unit."""

from __future__ import annotations

import re
import typing as t

from ..._core.errors import BeamError, Code
from ..inspection import units
from .commands import Command

_SECONDS = {"y": 31557600, "month": 2629800, "w": 604800, "d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 1e-3}
_CRASHING = ("failed", "activating")
_SLACK = 30  # seconds, for systemd to report that a limit has passed
_UNLIMITED = 3600  # seconds that we wait where a unit has no limit


class Unit(t.NamedTuple):
    name: str  # Its own name, which an alias or a name with no suffix stands for.
    state: str  # ActiveState
    restart_limit: float  # How long systemd itself lets it take to stop and to start.

    @classmethod
    def load(cls, name: str) -> Unit | None:
        """None if the host has no unit of that name."""
        if not units.is_booted():
            raise BeamError(
                Code.UNSUPPORTED,
                f"The service {name} is a systemd unit, and systemd does not run on this host.",
                "Set otp_rollout_restart, and neither otp_rollout_service nor otp_rollout_preset.",
            )
        facts = units.show([name], "Id", "LoadState", "ActiveState", "TimeoutStartUSec", "TimeoutStopUSec")[0]
        if facts.get("LoadState") == "not-found":
            return None
        if facts.get("LoadState") != "loaded" or not facts["Id"].endswith(".service"):
            raise BeamError(
                Code.NOT_FOUND,
                f"This host has no service {name} that systemd could start.",
                "Correct otp_rollout_service, or leave this host out.",
            )
        limit = seconds_in(facts["TimeoutStartUSec"]) + seconds_in(facts["TimeoutStopUSec"])
        return cls(facts["Id"], facts["ActiveState"], limit + _SLACK)

    @property
    def is_crashing(self) -> bool:
        """For a unit with no VM: whether it should run. `activating` is the pause between two automatic restarts."""
        return self.state in _CRASHING

    def systemctl(self, verb: str, seconds: float) -> None:
        Command(["systemctl", verb, "--", self.name]).run("restart", seconds)


def first_crashing(names: t.Sequence[str]) -> str | None:
    """Return the first of these units that the host has, and that should run but does not."""
    shown = units.show(names, "Id", "LoadState", "ActiveState") if units.is_booted() else []
    return next((one["Id"] for one in shown if one["LoadState"] == "loaded" and one["ActiveState"] in _CRASHING), None)


def seconds_in(span: str) -> float:
    """A time span as systemctl prints it, such as `1min 30s`."""
    if span == "infinity":
        return _UNLIMITED
    parts = re.findall(r"(\d+(?:\.\d+)?)([a-z]+)", span)
    return sum(float(number) * _SECONDS.get(unit, 0) for number, unit in parts)
