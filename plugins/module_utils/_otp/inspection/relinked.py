"""What the releases that were relinked from a home need now: which trees must stay, and what a deploy has undone."""

from __future__ import annotations

import os
import typing as t
from pathlib import Path

from ..._core.errors import BeamError
from ..._core.files import open_regular, read_record
from ..._core.rollout_record import ManagedService
from ..._core.store import Release
from ..._core.tree import Tree
from ..._core.versions import numbers
from ..._host.home import Home
from . import dependents, relinks, runtime
from .view import View, as_text


class Needs(t.NamedTuple):
    """Trees by their names, each with the reason to keep it."""

    booted: dict[str, str]  # No removal may take these.
    built_on: dict[str, str]  # The next relink compares a release with these, so a prune keeps them.


def trees_needed(home: Home) -> Needs:
    needs = Needs({}, {})
    for one in relinks.listed_in(home):
        release = f"the release in {as_text(one.root)}"
        is_hidden, active = _is_hidden(one), relinks.active(View(), one.root)
        if is_hidden:
            needs.booted[one.tree] = f"cannot tell whether {release} is still relinked to it"
        elif active and active.directory == one.directory:
            needs.booted[one.tree] = f"{release} is relinked to it"
        if one.built_on and (is_hidden or was_built_on(one.root, Tree(home.root / "store" / str(one.built_on)))):
            needs.built_on[one.built_on] = f"{release} was built on it"
    return needs


def _is_hidden(one: relinks.Listed) -> bool:
    """Tell whether this user is kept from the files that say what the release boots."""
    try:
        os.listdir(f"{one.root}/releases")
        file = (read_record(Path(one.directory, relinks.RECORD)) or {}).get("file")
        if file:
            open_regular(f"{one.root}/{file}").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    except BeamError:  # The record is damaged, or is from a later release.
        return True
    return False


def as_built(root: str) -> dict[str, str]:
    """Return the versions of ERTS and of OTP's applications with which a release was built."""
    named = runtime.named_by_release(View(), runtime.deployed_release(View(), root))
    return {name: version for name, version in named.items() if name in runtime.PART_OF_OTP}


def was_built_on(root: str, tree: Tree) -> bool:
    built = as_built(root)
    return bool(built) and built.items() <= runtime.applications_of(tree).items()


def is_older_release(found: runtime.Runtime, tree: Tree) -> bool:
    """Tell whether a runtime is an earlier release of OTP than the tree, or an earlier revision of its package."""
    return not found.version or Release(found.version, found.revision).is_older_than(Release.of(tree, tree.record()))


def is_behind(found: runtime.Runtime, tree: Tree) -> bool:
    """Tell whether the OTP that a release has brought along is older than the tree, in any of its parts."""
    offered, own = runtime.applications_of(tree), found.applications
    return (
        own is None
        or is_older_release(found, tree)
        or any(numbers(own[name]) < numbers(offered[name]) for name in own.keys() & offered)
    )


def next_to_start(home: Home, managed: ManagedService | None) -> list[str]:
    """Return the roots of the releases that the service would start, if one of them has ever been relinked."""
    if not managed or not relinks.listed_in(home):
        return []
    by_unit = dependents.started_by(managed.unit) if managed.unit else []
    return by_unit or dependents.started_through(managed.release_paths)


def describe(root: str, current: Tree | None) -> dict[str, object]:
    """Return the state of one of those releases, as otp_info reports it."""
    active = relinks.active(View(), root)
    boots = os.path.exists(active.tree.seal) if active else not current or dependents.boots_on(root, current)
    return {"root": as_text(root), "version": active and active.tree.version, "can_boot": boots}
