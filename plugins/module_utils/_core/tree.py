"""A tree: one runtime in the store. It is made at its final path, sealed once it is whole, and then published.

Trees and attempts are named <version>-<digest of the request><6 digits>, so each tells which request it serves.
"""

from __future__ import annotations

import dataclasses
import hashlib
import os
import re
import typing as t
from dataclasses import dataclass
from pathlib import Path

from .errors import BeamError, Code
from .files import read_rebuildable
from .versions import EXACT_PATTERN, Wanted

OWN_DIRECTORY = ".erlmcp"
# How the `url` in a seal begins.
APT_URL, DNF_URL, IMAGE_URL, MIRROR_URL = "apt:erlang-base=", "dnf:", "image:", "mirror:"
PUBLISHERS = ("https://builds.hex.pm/", "https://github.com/erlef/otp_builds/")  # of the method prebuilt
COPY = "copy"  # The method of a tree that is an adoption's way back.
BUILT_BY_1_0 = "may come from erlmcp.beam 1.0.0, whose patches and compiler options missed the prebuilt modules"

_NAME = re.compile(rf"(?P<request>(?P<version>{EXACT_PATTERN})-[0-9a-f]{{8}})[0-9a-f]{{6}}")
_MOST_TREES = 256  # of one request in one home


class Recipe(t.TypedDict, total=False):
    """All that makes a build differ from the default one. Empty for the defaults."""

    build: dict[str, object]  # the build options that are not the default
    patches: list[str]  # their hashes
    git_ref: str


@dataclass(frozen=True)
class Build:
    """What a runtime is, as its seal or its artifact records it."""

    version: str
    options: Recipe
    source: str  # sha256:<hex> or git:<commit>; empty for somebody else's binary
    source_chosen: bool  # the source is not known to be upstream's release

    @property
    def is_way_back(self) -> bool:
        return False


class Match(t.NamedTuple):
    """What a build must be in order to meet a request."""

    wanted: Wanted
    options: Recipe
    source: str  # as in Build, if the user cares which
    takes_binaries: bool

    def accepts(self, build: Build) -> bool:
        same_source = self.source in ("", build.source) or (not build.source and self.takes_binaries)
        same_build = build.options == self.options and same_source and not build.is_way_back
        return self.wanted.accepts(build.version) and same_build


@dataclass(frozen=True)
class Seal(Build):
    """The record in install.json. Fields that are None are not stored."""

    method: str
    size: int | None = None
    installed_at: str | None = None
    url: str | None = None
    checksum: str | None = None  # of the binary that was downloaded
    revision: str | None = None  # the distribution's version of the package, conda's build, or the image's digest
    backports: list[str] | None = None  # the CVE ids that the package's changelog names
    verify_flags: list[str] | None = None  # what its VM needed in order to run here
    recompiled: bool | None = None  # for a tree from the cache: its artifact is known not to be 1.0.0's
    patch_texts: list[str] | None = None  # so that the next patch release can be built with them

    @property
    def is_way_back(self) -> bool:
        """It has whatever parts the host had installed, so it meets no request."""
        return self.method == COPY

    @classmethod
    def read(cls, path: Path) -> Seal | None:
        """None if the file is missing or damaged."""
        record = read_rebuildable(path) or {}
        known = {field.name: record[field.name] for field in dataclasses.fields(cls) if field.name in record}
        if str(known.get("url")).startswith(APT_URL):  # 1.0.0 recorded the revision only there.
            known.setdefault("revision", known["url"].removeprefix(APT_URL))
        known["url"] = recorded_url(known.get("method"), known.get("url"))
        try:
            return cls(**known)
        except TypeError:
            return None

    def as_record(self) -> dict[str, object]:
        return {name: value for name, value in dataclasses.asdict(self).items() if value is not None}


class Description(t.TypedDict):
    """A tree as results and events show it."""

    version: str
    path: str
    tree: str
    method: str | None
    digest: str | None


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


class Name(t.NamedTuple):
    request: str
    version: str

    @classmethod
    def parse(cls, name: str) -> Name:
        found = _NAME.fullmatch(name)
        if not found:
            raise BeamError(
                Code.INVALID_INPUT, f"{name!r} is not an attempt.", "Pass the value that otp_attempt returned."
            )
        return cls(found["request"], found["version"])


def recorded_url(method: str | None, url: str | None) -> str | None:
    """Return what a seal or an artifact says about the address, without credentials, that a binary came from.

    A mirror's address may hold a token, so only a short hash of it is kept, which is enough to tell mirrors apart.
    Earlier releases recorded the address itself, so this also applies to what is read.
    """
    if method != "prebuilt" or not isinstance(url, str) or url.startswith((*PUBLISHERS, MIRROR_URL)):
        return url
    return MIRROR_URL + hashlib.sha256(url.encode(errors="replace")).hexdigest()[:12]


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def is_numbered(tree: str) -> bool:
    """Whether tree_name() made this name. 1.0.0 ended a tree's name with random digits."""
    return is_name(tree) and int(tree[-6:], 16) < _MOST_TREES


def placeholder(version: str) -> str:
    """A name for a tree of which only the version is known yet."""
    return tree_name(f"{version}-{'0' * 8}", 0)


def attempt_id(request_name: str) -> str:
    return request_name + os.urandom(3).hex()


def tree_name(request_name: str, number: int) -> str:
    """Not random: Dialyzer's PLTs and other caches record the runtime's path, and should find it again."""
    return f"{request_name}{number:06x}"
