"""Making and discarding the store's trees. Hold the home's lock to change it."""

from __future__ import annotations

import hashlib
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError
from ..._core.store import ReadOnlyStore
from ..._core.tree import Seal, Tree
from ..._host import durable
from ..._host.home import Home


class Found(t.NamedTuple):
    tree: Tree | None
    damaged: list[tuple[Tree, BeamError]]  # those that matched before it, and failed their check


@dataclass(frozen=True)
class Store(ReadOnlyStore):
    home: Home

    def find(
        self, matches: t.Callable[[Tree, Seal], bool], check: t.Callable[[Tree], object], unpublished: bool = False
    ) -> Found:
        """The first sealed tree that matches and in which `check` finds no defect. Published ones come first."""
        damaged = []
        for tree in self.preferred() + (self.unpublished() if unpublished else []):
            seal = tree.record()
            if not seal or not matches(tree, seal):
                continue
            try:
                check(tree)
            except BeamError as error:
                if not error.code.is_defect:
                    raise
                damaged.append((tree, error))
            else:
                return Found(tree, damaged)
        return Found(None, damaged)

    def stage(self, request_name: str) -> Tree:
        """A new, empty tree. Making its directory is what reserves its name."""
        while True:
            tree = self.next_tree(request_name)
            if durable.make_dirs(tree.path, "tree"):
                durable.remove(self.scratch_of(tree), "build")
                return tree

    def scratch_of(self, tree: Tree) -> Path:
        """Where a tree is built. Homes may share a build directory, and their trees have the same names."""
        home = self.home
        return home.build_dir / (tree.path.name if home.build_dir.is_relative_to(home.root) else _unique_name(tree))

    def discard(self, tree: Tree) -> None:
        """In this order a crash leaves something that the next sweep removes, and that nobody takes for whole."""
        durable.remove(tree.mark, "mark")
        durable.remove(tree.seal, "seal")
        durable.remove(tree.unverified, "seal")
        durable.remove(self.scratch_of(tree), "build")
        durable.remove(self.home.build_dir / tree.path.name, "build")  # Where 1.0.0 built it.
        durable.remove(tree.path, "tree")


def _unique_name(tree: Tree) -> str:
    return tree.request + hashlib.sha256(bytes(tree.path)).hexdigest()[:6]
