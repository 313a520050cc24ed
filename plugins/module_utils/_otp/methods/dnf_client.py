"""What the host's dnf repositories offer. Apart from the method, which a run with nothing to do must not ship."""

from __future__ import annotations

import functools
import os
import re
import typing as t

from .common import run
from .revisions import upstream_version

# With repo_gpgcheck, dnf asks before it trusts the key that the repository's own settings name.
DNF = ("dnf", "--quiet", "--assumeyes")
_ROW = "package %{name} %{epoch}:%{version}-%{release} %{arch} %{repoid}\n"


class RpmOffer(t.NamedTuple):
    name: str
    revision: str  # epoch:version-release
    arch: str
    repository: str

    @property
    def spec(self) -> str:
        return f"{self.name}-{self.revision}.{self.arch}"


def newer_revision(version: str, name: str, installed: str) -> str | None:
    """The newest revision of that package for this OTP version, if it is newer than the installed one."""
    offers = [rpm for rpm in query(name) if upstream_version(rpm.revision) == version]
    found = newest(offers).revision if offers else installed
    return found if is_newer(found, installed) else None


def parse_rpms(text: str) -> list[RpmOffer]:
    """dnf's plugins print lines of their own among the rows."""
    return [RpmOffer(*row) for row in re.findall(r"^package (\S+) (\S+) (\S+) (\S+)$", text, re.MULTILINE)]


def query(*names: str) -> list[RpmOffer]:
    options = ["--available", f"--arch={os.uname().machine}", f"--queryformat={_ROW}"]
    return parse_rpms(run([*DNF, "repoquery", *options, *names]))


def newest(rpms: list[RpmOffer]) -> RpmOffer:
    return functools.reduce(lambda best, one: one if is_newer(one.revision, best.revision) else best, rpms)


def is_newer(revision: str, other: str) -> bool:
    """Of two revisions of one version. Through the environment, so that rpm takes neither for a macro."""
    if revision == other:
        return False
    compare = '%{lua:print(rpm.vercmp(os.getenv("ONE"), os.getenv("OTHER")))}'
    return run(["rpm", "--eval", compare], ONE=revision, OTHER=other).strip() == "1"
