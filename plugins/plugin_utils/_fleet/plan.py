"""The types from which a fleet's plan is made, and those of the plan itself.

A plan says what will happen on each host, in which order, and to the lock files. It never changes.
"""

from __future__ import annotations

import enum
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._core import platform
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.store import Release
from ...module_utils._otp.model.reports import Health
from .._audit.inventory import Surveyed
from .._lockfile.entries import LockedRuntime, RuntimeKey
from .._role.spec import InstallSpec


class ServiceSettings(t.NamedTuple):
    """The rollout's variables, less its commands, which may hold secrets."""

    unit: str | None = None
    preset: str | None = None
    has_restart: bool = False
    peers: tuple[str, ...] | None = None
    adopts: bool = False
    batch: int = 1
    max_unreachable: int = 0
    refreshes: bool = False
    relinks: bool = False


@dataclass(frozen=True)
class HostFacts:
    """What a survey knows of a host: what is on it, and what its own variables say."""

    found: Surveyed
    request: InstallSpec = field(default_factory=InstallSpec)
    settings: ServiceSettings = field(default_factory=ServiceSettings)
    groups: frozenset[str] = frozenset()  # in the inventory
    lock_path: Path | None = None  # of its lock file, or else of its bundle
    origins: str = ""  # A hash of where its runtimes come from.
    lock_frozen: bool = False  # otp_lock_frozen, or its default
    earlier_turn: Outcome | None = None  # how the turn ended that an earlier run had left unfinished
    was_on: str = ""  # the versions that were in use before this run finished that turn

    @property
    def name(self) -> str:
        return self.found.name

    @property
    def is_frozen(self) -> bool:
        """Whether `patch` may take only what the lock names, and must not write it. That holds for every bundle."""
        return self.lock_frozen or bool(self.request.bundle)

    @property
    def platform(self) -> Platform:
        """The platform of a host that has answered."""
        return t.cast("Platform", self.found.platform)

    @property
    def lock_key(self) -> RuntimeKey:
        """The key of the entry that its variables ask for."""
        return RuntimeKey(str(self.request.version), self.request.lock_options, platform.label(self.platform))


class Kind(enum.Enum):
    """How a run has ended on a host. The value is the word in the report."""

    UNCHANGED = "unchanged"
    SWITCHED = "switched"
    UPGRADED = "upgraded"
    REFRESHED = "refreshed"  # It has restarted on the same runtime, to load files that had been replaced.
    STARTED = "started"  # It had the runtime, and its service was down.

    HELD_BACK = "held back"  # Another host's trouble has kept it from its turn.
    NOT_REACHED = "not reached"  # The same, where that trouble came in the other's turn; or the deadline has passed.

    NO_FIX = "no fix"
    NOT_LOCKED = "not locked"  # There is a fix, and the frozen lock file lacks it.
    ROLLED_BACK = "rolled back"
    UNHEALTHY = "unhealthy"
    UNREACHABLE = "left behind"
    SUPERSEDED = "superseded"
    FAILED = "failed"


_KIND_OF_CODE = {
    Code.DEADLINE: Kind.NOT_REACHED,
    Code.ROLLED_BACK: Kind.ROLLED_BACK,
    Code.UNHEALTHY: Kind.UNHEALTHY,
    Code.UNREACHABLE: Kind.UNREACHABLE,
    Code.SUPERSEDED: Kind.SUPERSEDED,
}


class Outcome(t.NamedTuple):
    kind: Kind
    message: str = ""
    code: Code | None = None  # It is set if the host itself has failed.
    caused_by: str | None = None  # the other host, for one that was held back or not reached

    @classmethod
    def of(cls, error: BeamError) -> Outcome:
        return cls(_KIND_OF_CODE.get(error.code, Kind.FAILED), error.message, error.code)

    @property
    def is_success(self) -> bool:
        return self.code is None and self.kind not in (Kind.HELD_BACK, Kind.NOT_REACHED)


class Action(enum.Enum):
    NONE = "none"
    SWITCH = "switch"  # No VM has to stop for it.
    ROLL = "roll"  # The host takes a turn, in which its service restarts.


class Runtime(t.NamedTuple):
    version: str
    revision: str | None = None  # of a package
    build: str = ""  # What tells builds of one version apart: the platform and the options.
    is_reloaded: bool = False  # It is the one in use, with files that were replaced. No running service proves that.

    @property
    def release(self) -> Release:
        return Release(self.version, self.revision)

    def __str__(self) -> str:
        return f"{self.version} ({self.revision})" if self.revision else self.version


def ruled_out(rolled_back: t.Iterable[Release]) -> set[Release]:
    """Return these releases, and their versions with no revision, since the same package could be taken for those."""
    return {Release(version, one) for version, revision in rolled_back for one in (revision, None)}


class Service(t.NamedTuple):
    """A host's service. The last three fields are what `patch` has found, and adds to the host's variables."""

    names: frozenset[str] = frozenset()  # Hosts that share one of these are taken for members of one cluster.
    health: Health = Health.UP
    unit: str | None = None
    preset: str | None = None
    restart: tuple[str, ...] = ()

    @property
    def units(self) -> list[str]:
        return [name for name in self.names if name.endswith(".service")]


class Cluster(t.NamedTuple):
    """Hosts that run one service, and so must not be down together."""

    name: str = ""
    at_once: int = 1  # how many may be down together
    max_unreachable: int = 0
    outsiders: tuple[str, ...] = ()  # possible members that take no part in this run
    unreachable: tuple[str, ...] = ()  # possible members that did not answer the survey
    unit: str | None = None
    has_peers: bool = True  # False for a service that runs on one host.


@dataclass(frozen=True)
class HostPlan:
    name: str
    action: Action = Action.NONE
    runtime: Runtime | None = None  # the one that it gets
    service: Service | None = None
    cluster: Cluster | None = None
    install: InstallSpec | None = None
    method: str = ""  # that is expected to give the runtime
    why: str = ""  # what `patch` has chosen the runtime for
    needs_proof: bool = False  # It shares a lock entry with services, so it switches only once one of them runs that.
    blocked: Outcome | None = None  # why it does not get all that it needs

    @property
    def refreshes(self) -> bool:
        """Whether it keeps its runtime, and restarts only to load files that have been replaced."""
        return bool(self.runtime and self.runtime.is_reloaded)

    @property
    def moves(self) -> bool:
        """Whether it is to get another runtime."""
        return self.action is not Action.NONE and not self.refreshes

    @property
    def is_from_patch(self) -> bool:
        """Whether `patch` has planned this change, and will report on it. The role otp_rollout has no such report."""
        return bool(self.why)

    @property
    def health(self) -> Health:
        return self.service.health if self.service else Health.STOPPED

    @property
    def is_dead(self) -> bool:
        return self.health is Health.DOWN

    @property
    def skips_the_queue(self) -> bool:
        """Whether it takes its turn whatever state the other members are in, which only a dead service may."""
        return self.is_dead and bool(self.cluster and self.cluster.has_peers)


class Wave(t.NamedTuple):
    confirm: tuple[str, ...]  # These are checked first. One that fails stops its cluster.
    hosts: tuple[str, ...]  # Then these take their turns, all at once.


@dataclass(frozen=True)
class LockChange:
    """An entry to be written, unless the file no longer has `before` in that place."""

    path: Path
    key: RuntimeKey
    before: LockedRuntime | None
    hosts: tuple[str, ...]  # that get their runtime from this entry
    obtainers: t.Mapping[str, InstallSpec]  # the hosts that try to obtain it, in turn, and how
    entry: LockedRuntime | None = None  # It is known already if the file has this runtime under another key.

    @property
    def name(self) -> str:
        return f"{self.path} {self.key}"


@dataclass(frozen=True)
class FleetPlan:
    hosts: t.Mapping[str, HostPlan]
    waves: t.Sequence[Wave] = ()
    lock_changes: t.Sequence[LockChange] = ()
    proved: frozenset[Runtime] = frozenset()  # the runtimes on which a healthy service runs already
