"""What a home remembers of earlier switches: the runtimes that were rolled back, and those that a lock file named."""

from __future__ import annotations

import re
import typing as t
from pathlib import Path

from . import order
from .files import read_rebuildable
from .home import ReadOnlyHome
from .tree import Seal, Tree
from .versions import sort_key

_MOST_ROLLBACKS = 50


class Release(t.NamedTuple):
    """A runtime as `patch` chooses one."""

    version: str
    revision: str | None = None  # Only the method `package` has one.

    @classmethod
    def of(cls, tree: Tree, seal: Seal | None) -> Release:
        return cls(tree.version, seal.revision if seal and seal.method == "package" else None)

    @property
    def age(self) -> tuple[tuple[int, ...], list[int]]:
        """A key that sorts by version, and then by the numbers of the revision, in which a tilde is before the end."""
        parts = re.findall(r"[0-9]{1,18}|~", self.revision or "")
        return order.parts(self.version), [*(-1 if part == "~" else int(part) for part in parts), 0]

    def is_older_than(self, other: Release) -> bool:
        """A package and another build of the same version are equally old."""
        if self.version == other.version:
            return bool(self.revision and other.revision) and self.age < other.age
        return sort_key(self.version) < sort_key(other.version)


class History(t.NamedTuple):
    rolled_back: tuple[Release, ...] = ()  # The latest is last.
    # The names of the trees that a lock file or a bundle made active. A flag would not survive a rollback.
    locked: frozenset[str] = frozenset()

    def with_rollback(self, release: Release) -> History:
        return self._replace(rolled_back=(*self.without_rollback(release).rolled_back, release)[-_MOST_ROLLBACKS:])

    def without_rollback(self, release: Release) -> History:
        return self._replace(rolled_back=tuple(one for one in self.rolled_back if one != release))

    def is_from_lock(self, tree: Tree | None) -> bool:
        return tree is not None and tree.path.name in self.locked

    def as_record(self) -> dict[str, object]:
        return {"rolled_back": [one._asdict() for one in self.rolled_back], "locked": sorted(self.locked)}


def history_file(home: ReadOnlyHome) -> Path:
    return home.root / "history.json"


def read_history(home: ReadOnlyHome) -> History:
    """A damaged record counts as empty, since it must not stand in the way of a rollback."""
    record = read_rebuildable(history_file(home)) or {}
    try:
        releases = [
            Release(str(one["version"]), one["revision"] and str(one["revision"])) for one in record["rolled_back"]
        ]
        return History(tuple(releases), frozenset(map(str, record["locked"])))
    except (KeyError, TypeError):
        return History()
