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
from .._role.spec import InstallSpec

_T = t.TypeVar("_T")


class Stage(str, enum.Enum):
    """Each is a play with only the hosts that have work in it, so a fleet that passes costs one task."""

    READ = "read"  # the hosts that were
    FINISH = "finish"  # those with an unfinished turn
    CHOOSE = "choose"
    OBTAIN = "obtain"
    CHECK = "check"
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
    spec: InstallSpec = field(default_factory=InstallSpec)  # in place of its variables
    service: t.Mapping[str, object] | None = None  # The same, for its rollout. None if it only switches.
    cluster: str = ""
    failure: str | None = None


@dataclass
class Neighbour:
    """A host that needs no fix, and runs a service. No other member of its cluster may go down while it is."""

    service: t.Mapping[str, object]
    cluster: str
    problem: str | None = None


def shared() -> SharedState:
    return SharedState(run_dir() / "patch")


def read(kind: type[_T], name: str) -> _T:
    """A record that an earlier step is known to have saved."""
    return t.cast("_T", shared().read(kind, name))


def hosts_in(stage: Stage) -> list[str]:
    found = shared().read(_Hosts, stage.value)
    return found.names if found else []


def hosts_of_play(stages: t.Sequence[Stage]) -> list[str]:
    """Those with work, and one with none. Ansible ends the playbook when all the hosts of a play are lost."""
    busy = dict.fromkeys(name for stage in stages for name in hosts_in(stage))
    idle = [name for name in hosts_in(Stage.READ) if name not in busy] if busy else []
    return [*busy, *idle[:1]]


def set_hosts(stage: Stage, names: t.Iterable[str]) -> None:
    shared().save(stage.value, _Hosts(list(dict.fromkeys(names))))


def patients(names: t.Iterable[str]) -> dict[str, Patient]:
    return {name: patient for name in names if (patient := shared().read(Patient, name))}


def neighbours(names: t.Iterable[str]) -> dict[str, Neighbour]:
    return {name: neighbour for name in names if (neighbour := shared().read(Neighbour, name))}
