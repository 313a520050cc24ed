"""The `package` method's side of apt."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.tree import APT_URL
from ..attempt.staging import Filled
from ..model import backports
from . import revisions
from .common import run

PROGRAMS = ("apt-cache", "apt-get", "dpkg-deb")
CHANGELOG = "usr/share/doc/erlang-base/changelog.Debian.gz"
# The applications of a default build that need no X11, Java or ODBC. A source may lack some.
_PARTS = (
    "base asn1 common-test crypto dev dialyzer diameter edoc eldap eunit ftp inets megaco mnesia os-mon parsetools "
    "public-key reltool runtime-tools snmp ssh ssl syntax-tools tftp tools xmerl"
)


@dataclass(frozen=True)
class Debs:
    revision: str
    packages: tuple[str, ...]  # each as name=revision

    @classmethod
    def choose(cls, version: str, revision: str | None = None) -> Debs:
        offers = revisions.apt_offers(*(f"erlang-{part}" for part in _PARTS.split()))
        bases = [offered for name, offered in offers if name == "erlang-base"]
        if revision and revision not in bases:
            raise BeamError(Code.UNAVAILABLE, f"The host's apt sources do not offer erlang-base {revision}.")
        chosen = revisions.newest_of(version, [revision] if revision else bases)
        if not chosen:
            versions = ", ".join(dict.fromkeys(map(revisions.upstream_version, bases)))
            have = versions or "no Erlang (has apt-get update been run?)"
            raise BeamError(Code.UNAVAILABLE, f"The host's apt sources offer {have}, not {version}.")
        return cls(chosen, tuple(sorted({f"{name}={offered}" for name, offered in offers if offered == chosen})))

    def is_newer_than(self, revision: str) -> bool:
        return revisions.is_newer(self.revision, revision)

    def unpack(self, scratch: Path, unpacked: Path) -> Filled:
        run(["apt-get", "--quiet", "download", *self.packages], scratch)  # apt checks them against its signed lists.
        for deb in sorted(scratch.glob("*.deb")):
            run(["dpkg-deb", "--extract", str(deb), str(unpacked)])
        fixed = backports.named_in(unpacked / CHANGELOG)
        return {"url": APT_URL + self.revision, "revision": self.revision, "backports": fixed}
