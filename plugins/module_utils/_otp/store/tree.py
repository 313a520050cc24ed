"""A tree: one runtime in the store. It is made at its final path, sealed once it is whole, and then published."""

from __future__ import annotations

import dataclasses
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._host.records import read_rebuildable, write_record
from ..model.names import Name, is_numbered
from ..model.request import Build

OWN_DIRECTORY = ".erlmcp"
# How the `url` in a seal begins.
APT_URL, DNF_URL, IMAGE_URL = "apt:erlang-base=", "dnf:", "image:"
BUILT_BY_1_0 = "may come from erlmcp.beam 1.0.0, whose patches and compiler options missed the prebuilt modules"


@dataclass(frozen=True)
class Seal(Build):
    """The record in install.json. Fields that are None are not stored."""

    method: str
    size: int | None = None
    installed_at: str | None = None
    url: str | None = None
    revision: str | None = None  # the distribution's version of the package, conda's build, or the image's digest
    backports: list[str] | None = None  # the CVE ids that the package's changelog names
    verify_flags: list[str] | None = None  # what its VM needed in order to run here
    recompiled: bool | None = None  # for a tree from the cache: its artifact is known not to be 1.0.0's

    @classmethod
    def read(cls, path: Path) -> Seal | None:
        """None if the file is missing or damaged."""
        record = read_rebuildable(path) or {}
        known = {field.name: record[field.name] for field in dataclasses.fields(cls) if field.name in record}
        if str(known.get("url")).startswith(APT_URL):  # 1.0.0 recorded the revision only there.
            known.setdefault("revision", known["url"].removeprefix(APT_URL))
        try:
            return cls(**known)
        except TypeError:
            return None

    def write(self, path: Path, what: str) -> None:
        record = {name: value for name, value in dataclasses.asdict(self).items() if value is not None}
        write_record(path, record, what)


class Description(t.TypedDict):
    """A tree as results and events show it."""

    version: str
    path: str
    tree: str
    method: str | None


@dataclass(frozen=True)
class Tree:
    path: Path

    @property
    def version(self) -> str:
        return Name.parse(self.path.name).version

    @property
    def request(self) -> str:
        return Name.parse(self.path.name).request

    @property
    def target(self) -> str:
        """What a link in the home reads when it points here."""
        return f"store/{self.path.name}"

    @property
    def manifest(self) -> Path:
        return self.path / OWN_DIRECTORY / "manifest.json"

    @property
    def seal(self) -> Path:
        return self.path / OWN_DIRECTORY / "install.json"

    @property
    def unverified(self) -> Path:
        """The seal of a tree that is whole and on disk, but whose VM has not yet answered."""
        return self.path / OWN_DIRECTORY / "unverified.json"

    @property
    def mark(self) -> Path:
        return self.path / OWN_DIRECTORY / "published"

    def record(self) -> Seal | None:
        """None while the tree is being made, or if the seal is damaged."""
        return Seal.read(self.seal)

    def applications(self) -> set[str]:
        return {path.stem for path in self.path.glob("lib/erlang/lib/*/ebin/*.app")}

    def is_recompiled(self) -> bool:
        """Whether changes to Erlang code reached all of its modules."""
        seal = self.record()
        return is_numbered(self.path.name) and bool(seal and (seal.method != "cache" or seal.recompiled))
