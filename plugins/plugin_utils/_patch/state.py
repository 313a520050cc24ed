"""What the plays of one run of `patch` tell each other."""

from __future__ import annotations

import enum
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from .._audit.cases import Case
from .._audit.fixes import Fix, Situation
from .._lockfile.entries import LockedRuntime, RuntimeKey
from .._play.shared import SharedState, run_dir

_T = t.TypeVar("_T")


class Stage(str, enum.Enum):
    """Each is a play with only the hosts that have work in it, so a fleet that passes costs one task."""

    CHOOSE = "choose"
    OBTAIN = "obtain"
    SWITCH = "switch"
    ROLL = "roll"
    READ_AGAIN = "read_again"
    FAIL = "fail"


@dataclass
class _Hosts:
    names: list[str]


@dataclass(frozen=True)
class Profile:
    """What a host's variables say."""

    groups: frozenset[str]
    adopts: bool
    service: tuple[str, ...]  # Empty unless the user has said how to restart it.
    peers: tuple[str, ...] | None
    origins: str  # A hash of where its runtimes come from.
    request: str | None = None  # the version or range, if the variables have one
    pinned_in: str = "otp_version"
    lock_path: Path | None = None
    lock_key: RuntimeKey | None = None


@dataclass
class Group:
    """Hosts that get the same fix. The first chooses it."""

    name: str
    hosts: list[str] = field(default_factory=list)
    situations: set[Situation] = field(default_factory=set)
    fix: Fix | None = None
    method: str = ""  # that is expected to give it
    why_none: str = "The host that was to choose a fix did not answer."
    lock_key: RuntimeKey | None = None  # of the entry that is to have the fix
    entry: LockedRuntime | None = None
    replaced: LockedRuntime | None = None  # the entry that the lock file had there
    has_written: bool = False


@dataclass
class Patient:
    """A host that needs a fix."""

    case: Case
    group: str = ""
    settings: t.Mapping[str, object] = field(default_factory=dict)  # in place of its variables
    service: t.Mapping[str, object] | None = None  # The same, for its rollout. None if it only switches.
    cluster: str = ""
    failure: str | None = None


def shared() -> SharedState:
    return SharedState(run_dir() / "patch")


def read(kind: type[_T], name: str) -> _T:
    """A record that an earlier step is known to have saved."""
    return t.cast("_T", shared().read(kind, name))


def hosts_in(stage: Stage) -> list[str]:
    found = shared().read(_Hosts, stage.value)
    return found.names if found else []


def set_hosts(stage: Stage, names: t.Iterable[str]) -> None:
    shared().save(stage.value, _Hosts(list(dict.fromkeys(names))))


def patients(names: t.Iterable[str]) -> dict[str, Patient]:
    return {name: patient for name in names if (patient := shared().read(Patient, name))}
