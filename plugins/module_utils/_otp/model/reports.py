"""The words and records in which a host reports to the controller, which thus imports none of the code behind them."""

from __future__ import annotations

import enum
import typing as t

TURN_STEPS = ("finish", "roll", "roll_back")  # The steps of a rollout that run as this job.
ROOTS = ("/usr/lib/erlang", "/usr/lib64/erlang")


class Origin(enum.Enum):
    OURS = "ours"
    PACKAGE = "package"  # The distribution's, in /usr/lib/erlang.
    RELEASE = "release"  # An application that bundles its runtime.
    OTHER = "other"


class ReleaseKind(enum.Enum):
    RELEASE = "release"  # Mix or relx has built it.
    RABBITMQ = "rabbitmq"
    PROJECT = "project"  # Mix runs it from its _build directory.
    LIBRARIES = "libraries"  # Any other directory of applications, such as one in ERL_LIBS.


class ServiceState(enum.Enum):
    UP = "up"
    DOWN = "down"  # It should run, and has no VM.
    STOPPED = "stopped"  # Somebody has stopped its unit, or has never started it.


class Health(enum.Enum):
    UP = "up"
    UNHEALTHY = "unhealthy"  # It fails its health command, or is not known to be serving. It may have clients.
    DOWN = "down"  # It should run, and does not.
    STOPPED = "stopped"  # Somebody has stopped its unit, or the host has no service.


class Need(enum.Enum):
    NOTHING = "nothing"
    SWITCH = "switch"  # No VM has to stop for it.
    RESTART = "restart"
    REFRESH = "refresh"  # Its VMs run the target, with a library or a program that has been replaced since.
    FINISH = "finish"  # An earlier run was interrupted on this host, or left its service down.


class RelinkMode(enum.Enum):
    """The values of otp_rollout_relink."""

    OFF = "false"
    ON = "true"
    UNDO = "undo"


class HostView(t.TypedDict):
    """A host's row of the table, and what the controller needs to confirm it later."""

    active: str | None
    running: list[str]
    versions: list[str]
    pids: list[int]
    unit: str | None
    interrupted: str | None  # the phase of an unfinished turn
    turn: str | None  # the job that is working on the host, or waiting to
    claim: int


class Offer(t.NamedTuple):
    version: str
    revision: str
    backports: list[str]
    client: str  # apt or dnf
