"""Reading what a plan needs to know of a host. Nothing here writes."""

from __future__ import annotations

import os
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from . import rollout_record
from .home import ReadOnlyHome, listed
from .intent import Dependents
from .rollout_record import HostProgress
from .store import History, Links, ReadOnlyStore, read_history, read_state
from .system_links import LinkState, outdated_scripts
from .tree import Seal, Tree


@dataclass(frozen=True)
class PackageState:
    """The provided package."""

    present: bool  # It, or our record of it.
    fits: bool = False  # It is installed, and describes the tree that is to be active.
    broken: t.Sequence[str] = ()  # a sentence for each package that following that tree would break
    needed_by: t.Sequence[str] = ()  # a sentence for each package that its removal would break


@dataclass(frozen=True)
class Observed:
    home: ReadOnlyHome
    links: Links = field(default_factory=dict)
    published: t.Sequence[Tree] = ()  # in the order in which to use them
    seals: t.Mapping[Tree, Seal | None] = field(default_factory=dict)  # of every tree that exists
    obstacles: t.Collection[str] = ()  # files and directories that have the name of one of our links
    outdated_scripts: t.Mapping[Path, bytes] = field(default_factory=dict)
    rollout: HostProgress | None = None
    history: History = field(default_factory=History)
    relinks: bool = False  # Its rollouts relink a release. That is read only if something has been rolled back.

    # Only for a removal.
    users_links: Links = field(default_factory=dict)
    next_previous: Tree | None = None  # what `previous` becomes once an interrupted switch is finished
    in_use: t.Mapping[Tree, str] = field(default_factory=dict)  # by a process, a session or a release, with the reason
    built_on: t.Mapping[Tree, str] = field(default_factory=dict)  # A prune keeps these for the next relink.

    # Outside the home. The task's own user reads these, and the home's owner may be unable to.
    system_links: t.Sequence[LinkState] = ()
    package: PackageState | None = None
    dependents: Dependents | None = None

    @property
    def active(self) -> Tree | None:
        """None also if somebody has removed its files."""
        current = self.links.get("current")
        return current if current in self.seals else None


def observe(home: ReadOnlyHome) -> Observed:
    """The home's own links, trees, scripts and records."""
    store = ReadOnlyStore(home)
    names = os.listdir(home.root) if home.root.is_dir() else []
    history = read_history(home)
    service = rollout_record.read_service(home) if history.rolled_back else None
    return Observed(
        home=home,
        links=store.links(),
        published=store.preferred(),
        seals={tree: tree.record() for tree in store.trees()},
        obstacles=[name for name in names if not (home.root / name).is_symlink()],
        outdated_scripts=outdated_scripts(home),
        rollout=rollout_record.read_progress(home),
        history=history,
        relinks=bool(service and service.release_paths),
    )


def has_leftovers(home: ReadOnlyHome) -> bool:
    """Whether another run is at work here, or has died and left something to finish or to sweep."""
    recorded = read_state(home)
    return bool(
        recorded["switch"]
        or any(entry.get("status") == "installing" for entry in recorded["versions"].values())
        or listed(home, "attempt")
        or listed(home, "job")
        or ReadOnlyStore(home).unpublished()
        or drafts(home)
        or partial_downloads(home)
    )


def drafts(home: ReadOnlyHome) -> list[Path]:
    return [*home.root.glob(".*.draft"), *home.root.glob("cache/.*.draft")]


def partial_downloads(home: ReadOnlyHome) -> list[Path]:
    return list(home.cache_dir.glob("downloads/.*.part"))
