"""Where Hex's builds for Ubuntu and the Erlang Ecosystem Foundation's for macOS are, and how they are listed."""

from __future__ import annotations

import csv
import re
import typing as t

from ..._core import platform
from ..._core.errors import BeamError, Code
from ..._core.tree import recorded_url
from ..._host.urls import below, without_credentials
from .pins import BUILDS_URL, MACOS_URL

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_MACOS_TARGETS = {"x86_64": "x86_64-apple-darwin", "arm64": "aarch64-apple-darwin"}


class Publisher(t.NamedTuple):
    """Where one build is, and how its publisher lays builds out."""

    listing: str
    tarball: str
    checksum_in: t.Callable[[str, str], str | None]  # of the listing and a ref
    needs_install: bool

    @property
    def recorded(self) -> str | None:
        """What a seal says about the tarball's address."""
        return recorded_url("prebuilt", without_credentials(self.tarball))


def publisher_for(host: platform.Platform, ref: str, url: str | None, macos_url: str | None) -> Publisher:
    template = url or BUILDS_URL
    if host["distro"] != "darwin" or "{os}" not in template:  # A mirror with no {os} is for any system.
        directory = directory_url(template, host)
        return Publisher(below(directory, "builds.txt"), below(directory, f"{ref}.tar.gz"), parse_builds, True)
    target, base = _MACOS_TARGETS.get(host["arch"]), macos_url or MACOS_URL
    if not target:
        raise BeamError(Code.UNAVAILABLE, f"There are no builds for macOS on {host['arch']}.")
    index = below(base, f"raw/main/builds/{target}.csv")
    return Publisher(index, below(base, f"releases/download/{ref}/otp-{target}.tar.gz"), parse_macos_builds, False)


def directory_url(template: str, host: t.Mapping[str, object]) -> str:
    if "{os}" in template and host["distro"] != "ubuntu":
        raise BeamError(Code.UNAVAILABLE, f"Hex builds for Ubuntu only, and the host is {host['distro']}.")
    if "{arch}" in template and host["arch"] not in _ARCHITECTURES:
        raise BeamError(Code.UNAVAILABLE, f"Hex does not build for {host['arch']}.")
    url = template.replace("{os}", f"ubuntu-{host['release']}")
    return url.replace("{arch}", _ARCHITECTURES.get(str(host["arch"]), "")).rstrip("/")


def parse_builds(text: str, ref: str) -> str | None:
    """The SHA-256 in the ref's row: empty in an old row, which has only the commit and a time. None with no row."""
    found = re.search(rf"^{re.escape(ref)} \S+ \S+(?: ([0-9a-f]{{64}}))?[ \r]*$", text, re.MULTILINE)
    return (found[1] or "") if found else None


def parse_macos_builds(text: str, ref: str) -> str | None:
    """As parse_builds(), for a CSV file whose first row names its columns."""
    try:
        row = next((row for row in csv.DictReader(text.splitlines()) if row.get("ref_name") == ref), None)
    except csv.Error:
        return None
    if row is None:
        return None
    sha256 = row.get("sha256") or ""
    return sha256 if re.fullmatch(r"[0-9a-f]{64}", sha256) else ""
