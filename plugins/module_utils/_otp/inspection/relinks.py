"""What a relink leaves on a host: a directory of ours inside the release, and a list of those in the home.

    releases/1.4.0+otp27.3.4-relink-3fa9c1d2/     new boot files, beside the release's own releases/1.4.0/
      .erlmcp/relink.json                    the tree, and the name of the release's file that is renamed over
      .erlmcp/original                       that file, as it was deployed
      .erlmcp/relinked                       our version of it, which names this directory
      .erlmcp/before                         what was in its place before the last rename, for a rollback

The release's own file decides what it boots, so a deploy needs to know nothing of this.
"""

from __future__ import annotations

import contextlib
import os
import re
import typing as t
from pathlib import Path

from ..._core.errors import BeamError
from ..._core.files import parse_record, read_rebuildable
from ..._core.home import ReadOnlyHome
from ..._core.tree import OWN_DIRECTORY, Tree, is_name
from .view import View

LARGEST_SCRIPT = 2**20
RECORD = f"{OWN_DIRECTORY}/relink.json"
ORIGINAL = f"{OWN_DIRECTORY}/original"
RELINKED = f"{OWN_DIRECTORY}/relinked"
BEFORE = f"{OWN_DIRECTORY}/before"
START_ERL = "releases/start_erl.data"
_NAME = re.compile(r"[\w.+-]+\+otp[\w.-]+-relink-[0-9a-f]{8}", re.ASCII)
_FILE = re.compile(rf"{re.escape(START_ERL)}|bin/\w[\w.-]*", re.ASCII)
_MOST_RELINKS = 100


class Relink(t.NamedTuple):
    """One directory of ours in a release."""

    root: str
    name: str
    tree: Tree
    file: str  # The file that is renamed over, relative to the root.

    @property
    def directory(self) -> str:
        return f"{self.root}/releases/{self.name}"

    @property
    def version(self) -> str:
        """The release's own version."""
        return self.name.rpartition("+otp")[0]

    @property
    def suffix(self) -> str:
        return self.name.removeprefix(self.version)

    def is_named_in(self, text: bytes | None) -> bool:
        """Tell whether a version of the release's file leads here, even if somebody has edited it."""
        return self.suffix.encode() in (text or b"")


def is_relink(directory: str | None) -> bool:
    """Tell by its name whether a directory below releases/ is ours."""
    return bool(directory and _NAME.fullmatch(os.path.basename(directory)))


def read(view: View, directory: str) -> Relink | None:
    """Return the relink in this directory, or None if there is none. Raises if its record is damaged or newer."""
    data = view.read(f"{directory}/{RECORD}", 2**16) if is_relink(directory) else None
    if data is None:
        return None
    record = parse_record(data, f"{directory}/{RECORD}")
    tree, file = str(record.get("tree")), str(record.get("file"))
    if not (os.path.isabs(tree) and is_name(os.path.basename(tree)) and _FILE.fullmatch(file)):
        return None
    return Relink(os.path.dirname(os.path.dirname(directory)), os.path.basename(directory), Tree(Path(tree)), file)


def directories_in(view: View, root: str) -> list[str]:
    """Return the paths of our directories in a release, whether or not it boots from them."""
    return [f"{root}/releases/{name}" for name in view.names(f"{root}/releases") if is_relink(name)][:_MOST_RELINKS]


def active(view: View, root: str) -> Relink | None:
    """Return the relink from which the release would boot now."""
    for directory in directories_in(view, root):
        with contextlib.suppress(BeamError):  # Anybody can make such a directory, and must not break the audit with it.
            found = read(view, directory)
            if found and found.is_named_in(view.read(f"{root}/{found.file}", LARGEST_SCRIPT)):
                return found
    return None


class Listed(t.NamedTuple):
    """A relink as the home remembers it, so that no removal takes a tree that a stopped release needs."""

    directory: str
    tree: str  # the name in the store
    built_on: str | None  # the name of the tree with which the release's own OTP was compared

    @property
    def root(self) -> str:
        return os.path.dirname(os.path.dirname(self.directory))


def list_file(home: ReadOnlyHome) -> Path:
    return home.root / "relinks.json"


def listed_in(home: ReadOnlyHome) -> list[Listed]:
    """Return the relinks that were made from this home. A deploy may have undone any of them since."""
    rows = (read_rebuildable(list_file(home)) or {}).get("relinks")
    try:
        return [Listed(str(row["directory"]), str(row["tree"]), row["built_on"]) for row in rows or ()]
    except (KeyError, TypeError):
        return []
