"""The store: the truth about what is installed. Hold its lock to change it."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._host import durable
from ..._host.errors import BeamError
from ..._host.home import Home
from ..model import names
from ..model.versions import sort_key
from . import state
from .tree import Description, Seal, Tree

Links = dict[str, Tree]


class Found(t.NamedTuple):
    tree: Tree | None
    damaged: list[tuple[Tree, BeamError]]  # those that matched before it, and failed their check


@dataclass(frozen=True)
class Store:
    home: Home

    @property
    def directory(self) -> Path:
        return self.home.root / "store"

    def lock(self) -> t.ContextManager[None]:
        return self.home.lock()

    def trees(self) -> list[Tree]:
        """Newest version first, then newest tree."""
        found = [Tree(self.directory / name) for name in _listing(self.directory) if names.is_name(name)]
        return sorted(found, key=lambda tree: (sort_key(tree.version), _sealed_at(tree)), reverse=True)

    def published(self) -> list[Tree]:
        linked = set(self._every_link().values())
        return [tree for tree in self.trees() if tree in linked or tree.mark.exists()]

    def unpublished(self) -> list[Tree]:
        trees, published = self.trees(), self.published()
        return [tree for tree in trees if tree not in published]

    def preferred(self) -> list[Tree]:
        """The published trees in the order in which to use them: the active one, then by version, linked ones first."""
        links = self.links()

        def rank(tree: Tree) -> tuple[bool, object, bool]:
            return tree == links.get("current"), sort_key(tree.version), tree == links.get(f"otp-{tree.version}")

        return sorted(self.published(), key=rank, reverse=True)

    def links(self) -> Links:
        """Where `current`, `previous` and each `otp-<version>` lead, whether or not the tree is still there."""
        return {name: tree for name, tree in self._every_link().items() if _is_our_link(name, tree)}

    def users_links(self) -> Links:
        """The links in the home that somebody else made, and that lead into the store."""
        return {name: tree for name, tree in self._every_link().items() if not _is_our_link(name, tree)}

    def describe(self, tree: Tree) -> Description:
        seal = tree.record()
        return {
            "version": tree.version,
            "path": str(self.home.link(tree.version)),
            "tree": str(tree.path),
            "method": seal.method if seal else None,
        }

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

    def next_tree(self, request_name: str) -> Tree:
        """The tree that stage() would make now."""
        trees = (Tree(self.directory / names.tree_name(request_name, number)) for number in itertools.count())
        linked = self._every_link().values()  # A dangling link would publish the tree while it is being made.
        return next(tree for tree in trees if not os.path.lexists(tree.path) and tree not in linked)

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

    def unfinished_switch(self) -> state.Switch | None:
        """The intent of a switch that took effect but was not seen to its end."""
        intent, current = state.read(self.home)["switch"], self.links().get("current")
        return intent if intent and intent.get("current") == (current and current.target) else None

    def discard(self, tree: Tree) -> None:
        """In this order a crash leaves something that the next sweep removes, and that nobody takes for whole."""
        durable.remove(tree.mark, "mark")
        durable.remove(tree.seal, "seal")
        durable.remove(tree.unverified, "seal")
        durable.remove(self.scratch_of(tree), "build")
        durable.remove(self.home.build_dir / tree.path.name, "build")  # Where 1.0.0 built it.
        durable.remove(tree.path, "tree")

    def _every_link(self) -> Links:
        """By where it leads, however it is spelled: through another link, by an absolute path, or into the tree."""
        store = Path(os.path.realpath(self.directory))
        found = {}
        for name in _listing(self.home.root):
            path = self.home.root / name
            if not name.endswith(".draft") and path.is_symlink():
                with contextlib.suppress(ValueError, IndexError, FileNotFoundError):
                    tree = Path(os.path.realpath(path)).relative_to(store).parts[0]
                    if names.is_name(tree):
                        found[name] = Tree(self.directory / tree)
        return found


def _is_our_link(name: str, tree: Tree) -> bool:
    return name in ("current", "previous", f"otp-{tree.version}")


def _unique_name(tree: Tree) -> str:
    return tree.request + hashlib.sha256(bytes(tree.path)).hexdigest()[:6]


def _listing(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except FileNotFoundError:
        return []


def _sealed_at(tree: Tree) -> int:
    try:
        return tree.seal.stat().st_mtime_ns
    except OSError:
        return 0
