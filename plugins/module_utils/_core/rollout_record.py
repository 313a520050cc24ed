"""What a home records about rollouts: the one that is under way, and the service that they manage.

The home's owner can write these files. They name trees, releases and a unit, and no command ever comes from them.
"""

from __future__ import annotations

import enum
import typing as t
from dataclasses import dataclass
from pathlib import Path

from .errors import BeamError, Code
from .files import read_rebuildable, read_record
from .home import ReadOnlyHome
from .tree import Name, Tree


class Phase(enum.Enum):
    DRAINING = "draining"
    SWITCHING = "switching"  # The switch, the restart, the wait for health, and resuming.
    ROLLING_BACK = "rolling_back"  # The same, towards the previous tree.


class Footprint(t.NamedTuple):
    """What a service runs. With no health command, all of it must be back after a restart."""

    vms: int = 0
    ports: t.Sequence[int] = ()  # the TCP ports on which it listens, but for those that the kernel may have chosen
    dynamic_ports: int = 0  # how many of those it has


@dataclass(frozen=True)
class HostProgress:
    """The record of a rollout that has begun on this host. It is written before the step that it names."""

    phase: Phase
    target: Tree
    previous: Tree | None
    before: Footprint
    cause: str = ""  # of a rollback, or of the failure of a refresh
    tried: bool = True  # False for a rollback from before the switch, for which the target is not to blame.
    adopted_from: str | None = None  # the root of the Erlang outside the home that the service leaves
    needs_resume: bool = False  # The run that began the turn had a resume command, which must end it.
    # For a refresh, the pid and the start of each VM that must end. Its `previous` is its target, and it never rolls
    # back. A release that does not know this key thus brings the service up on the right tree.
    refreshes: t.Sequence[tuple[int, str]] = ()
    releases: t.Sequence[str] = ()  # The roots of the releases that the turn relinks.
    undoes_relinks: bool = False  # It gives those releases their own boot files back instead.

    @property
    def destination(self) -> Tree | None:
        """The tree that is active once this rollout has ended here."""
        return self.previous if self.phase is Phase.ROLLING_BACK else self.target

    def event(self) -> dict[str, object]:
        return {"version": self.target.version, "previous": self.previous and self.previous.version}

    def as_record(self) -> dict[str, object]:
        return {
            "phase": self.phase.value,
            "target": self.target.path.name,
            "previous": self.previous and self.previous.path.name,
            "had_vms": bool(self.before.vms),
            "before": self.before._asdict(),
            "cause": self.cause,
            "tried": self.tried,
            "adopted_from": self.adopted_from,
            "needs_resume": self.needs_resume,
            "refreshes": self.refreshes,
            "releases": self.releases,
            "undoes_relinks": self.undoes_relinks,
        }


class ManagedService(t.NamedTuple):
    unit: str | None  # None for every VM of the home that is not a session's.
    # If its last rollout could relink, the paths through which it starts its releases. A deploy may move a link in one.
    release_paths: t.Sequence[str] = ()


class Commands(t.NamedTuple):
    """The purposes, such as `drain`, for which a run has a command, and those that its user has set to none."""

    has: t.Collection[str] = ()
    waives: t.Collection[str] = ()


def progress_file(home: ReadOnlyHome) -> Path:
    return home.root / "rollout.json"


def service_file(home: ReadOnlyHome) -> Path:
    return home.root / "service.json"


def lock_file(home: ReadOnlyHome) -> Path:
    """Held by whoever is working on the service."""
    return home.run_dir / "rollout.lock"


def claim_file(home: ReadOnlyHome) -> Path:
    return home.run_dir / "rollout-claim"


def tree_named(home: ReadOnlyHome, name: str) -> Tree:
    """The tree of this name in the store. Raises for any other text, such as a path."""
    Name.parse(name)
    return Tree(home.root / "store" / name)


def read_progress(home: ReadOnlyHome) -> HostProgress | None:
    record = read_record(progress_file(home))
    if record is None:
        return None
    try:
        before = record.get("before", {"vms": record["had_vms"], "ports": (), "dynamic_ports": 0})  # 1.1.0 had less.
        return HostProgress(
            phase=Phase(record["phase"]),
            target=tree_named(home, record["target"]),
            previous=tree_named(home, record["previous"]) if record["previous"] else None,
            before=Footprint(int(before["vms"]), [int(port) for port in before["ports"]], int(before["dynamic_ports"])),
            cause=str(record["cause"]),
            tried=bool(record.get("tried", True)),
            adopted_from=str(record["adopted_from"]) if record.get("adopted_from") else None,
            needs_resume=bool(record.get("needs_resume")),
            refreshes=tuple((int(pid), str(started)) for pid, started in record.get("refreshes", ())),
            releases=tuple(map(str, record.get("releases", ()))),
            undoes_relinks=bool(record.get("undoes_relinks")),
        )
    except (BeamError, KeyError, TypeError, ValueError):
        remedy = "Resume the service if it is drained, and remove that file."
        raise BeamError(Code.CORRUPT_STATE, f"{progress_file(home)} is corrupt.", remedy) from None


def read_service(home: ReadOnlyHome) -> ManagedService | None:
    """None unless a rollout has moved a service here."""
    record = read_rebuildable(service_file(home))
    if record is not None:
        paths = record.get("release_paths")
        service = ManagedService(record.get("unit"), tuple(map(str, paths)) if isinstance(paths, list) else ())
        return service if record.get("managed") else None
    # 1.1.0 wrote no record. It left these two files on a host that it took part in upgrading.
    return ManagedService(None) if lock_file(home).exists() and claim_file(home).exists() else None


def read_commands(home: ReadOnlyHome) -> set[str]:
    """Return the purposes for which this home's rollouts have had a command. The commands themselves are not kept."""
    purposes = (read_rebuildable(service_file(home)) or {}).get("commands")
    return set(map(str, purposes)) if isinstance(purposes, list) else set()
