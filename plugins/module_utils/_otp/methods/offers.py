"""The newest Erlang of a major that the host's package sources offer, and the fixes that its changelog names."""

from __future__ import annotations

import functools
import shutil
import tempfile
import typing as t
from pathlib import Path

from ..._core.versions import is_version, major
from ..model import backports
from . import apt, dnf, dnf_client, revisions
from .common import run


class Offer(t.NamedTuple):
    version: str
    revision: str
    backports: list[str]
    client: str  # apt or dnf


def newest_offer(otp_major: int, installed: t.Collection[str]) -> Offer | None:
    """None also if that revision is among the `installed` ones. The changelog is read from the repository."""
    if all(map(shutil.which, apt.PROGRAMS)):
        offered = [revision for _name, revision in revisions.apt_offers("erlang-base") if _is_of(revision, otp_major)]
        newest = functools.reduce(lambda best, one: one if revisions.is_newer(one, best) else best, offered, "0")
        return _from_apt(newest) if offered and newest not in installed else None
    if all(map(shutil.which, dnf.PROGRAMS)):
        rpms = [rpm for rpm in dnf_client.query("erlang", "erlang-erts") if _is_of(rpm.revision, otp_major)]
        best = dnf_client.newest(rpms) if rpms else None
        return _from_dnf(best) if best and best.revision not in installed else None
    return None


def _is_of(revision: str, otp_major: int) -> bool:
    version = revisions.upstream_version(revision)
    return is_version(version) and major(version) == otp_major


def _from_apt(revision: str) -> Offer:
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as name:
        scratch = Path(name)
        run(["apt-get", "--quiet", "download", f"erlang-base={revision}"], scratch)
        run(["dpkg-deb", "--extract", str(next(scratch.glob("*.deb"))), str(scratch / "files")])
        fixed = backports.named_in(scratch / "files" / apt.CHANGELOG)
    return Offer(revisions.upstream_version(revision), revision, fixed, "apt")


def _from_dnf(rpm: dnf_client.RpmOffer) -> Offer:
    changelog = run([*dnf_client.DNF, "repoquery", "--available", "--changelogs", rpm.spec])
    return Offer(
        revisions.upstream_version(rpm.revision), rpm.revision, backports.named_in_bytes(changelog.encode()), "dnf"
    )
