"""The platform: what two hosts must agree on to share a build.

A host reports its exact release, such as Rocky 9.3. Keys and labels have only the series of that release, Rocky 9,
since an ordinary update moves a host from one point release to the next.
"""

from __future__ import annotations

import contextlib
import os
import re
import sys
import typing as t
from pathlib import Path

from ansible.module_utils import distro

_ROLLING = "rolling"
# How many numbers of a release name its series, by the ID in os-release. For any other distribution all of them do, as
# for Ubuntu 24.04. The release of macOS is that of its kernel, Darwin.
_ENTERPRISE_LINUX = ("rhel", "centos", "rocky", "almalinux", "ol", "cloudlinux", "eurolinux", "miraclelinux", "anolis")
_SUSE = ("sles", "sled", "sles_sap", "opensuse-leap")
_SERIES_NUMBERS = {**dict.fromkeys((*_ENTERPRISE_LINUX, *_SUSE, "linuxmint", "darwin"), 1), "alpine": 2}
# These have no series. They report a date, a number that rises with ordinary updates, or nothing.
_ROLLING_DISTROS = ("arch", "archarm", "manjaro", "gentoo", "void", "kali", "opensuse-tumbleweed", "opensuse-slowroll")
_KERNEL_RELEASE = re.compile(r"[2-9]\.\d+\.\d+[-+_].*")
_LABEL = re.compile(r"(?P<distro>\S+) (?P<release>[^,]+) (?P<arch>[^\s,]+), (?P<libc>[^,]+), openssl (?P<openssl>\S+)")
_MINOR = re.compile(r"(.*\d)\.(\d{1,4})")


class Platform(t.TypedDict):
    distro: str
    release: str
    arch: str
    libc: str
    openssl: str


def describe() -> Platform:
    release = distro.os_release_info()
    return {
        "distro": release.get("id", sys.platform),
        "release": release.get("version_id") or release.get("version_codename") or os.uname().release,
        "arch": os.uname().machine + ("" if sys.maxsize > 2**32 else "-32bit"),
        "libc": _libc(),
        "openssl": _openssl(),
    }


def series(platform: Platform) -> Platform:
    """Return the platform without its point release. Hosts for which this is equal share their builds."""
    name, release = platform["distro"], platform["release"]
    if name in _SERIES_NUMBERS:
        release = ".".join(release.split(".")[: _SERIES_NUMBERS[name]])
    elif name in _ROLLING_DISTROS or _KERNEL_RELEASE.fullmatch(release):
        release = _ROLLING
    return {**platform, "release": release}


def point_releases(platform: Platform) -> list[Platform]:
    """Return the host's own point release and the earlier ones of its series, the newest first."""
    prefix = series(platform)["release"]
    if prefix == platform["release"]:
        return []
    found = re.fullmatch(rf"{re.escape(prefix)}\.(\d\d?)(\..*)?", platform["release"])
    earlier = [f"{prefix}.{number}{found[2] or ''}" for number in reversed(range(int(found[1])))] if found else []
    return [platform, *(Platform(**{**platform, "release": release}) for release in earlier)]


def release_order(platform: Platform) -> list[int]:
    """Return a key that sorts the point releases of one series, the oldest first."""
    return [int(number) for number in re.findall(r"\d{1,9}", platform["release"])]


def label(platform: Platform) -> str:
    """Name the platform as lock files and reports do."""
    return "{distro} {release} {arch}, {libc}, openssl {openssl}".format_map(series(platform))


def from_label(text: str) -> Platform:
    """Read a label, or raise ValueError. One that an earlier release wrote into a lock file has its point release."""
    found = _LABEL.fullmatch(text)
    if not found:
        raise ValueError("not the label of a platform")
    return t.cast("Platform", found.groupdict())


def closest(labels: t.Iterable[str], host: Platform) -> str | None:
    """Choose the label whose locked runtime this host is to run, or None if no label is of its platform.

    A runtime also serves a host whose OpenSSL or glibc has had a minor update since it was built, but never one that
    has an older library. The nearest libraries win. Then a label with no point release does, since it replaces those
    that have one, and then the host's own point release. Of labels that are still equal, the last wins.
    """
    best: tuple[tuple[int, int, bool, bool], str] | None = None
    for text in labels:
        built_on = from_label(text)
        openssl, libc = (_updates_since(built_on[name], host[name]) for name in ("openssl", "libc"))
        is_alike = label(built_on).partition(",")[0] == label(host).partition(",")[0]  # before the libraries
        if is_alike and openssl is not None and libc is not None:
            rank = (-openssl, -libc, built_on == series(built_on), built_on["release"] == host["release"])
            if best is None or rank >= best[0]:
                best = rank, text
    return best and best[1]


def _updates_since(built_with: str, installed: str) -> int | None:
    """Count the minor updates between two versions of a library. None if the installed one cannot replace the other."""
    if built_with == installed:
        return 0
    old, new = _MINOR.fullmatch(built_with), _MINOR.fullmatch(installed)
    if not old or not new or old[1] != new[1] or int(old[2]) > int(new[2]):
        return None
    return int(new[2]) - int(old[2])


def families() -> list[str]:
    """The distribution, and those that it derives from."""
    release = distro.os_release_info()
    return f"{release.get('id', '')} {release.get('id_like', '')}".split()


def _libc() -> str:
    with contextlib.suppress(ValueError, OSError):
        return os.confstr("CS_GNU_LIBC_VERSION") or "unknown"
    return "musl" if any(Path("/lib").glob("ld-musl-*")) else "unknown"


def _openssl() -> str:
    """Major and minor of the system's library: patch releases keep the ABI, and every host verifies for itself."""
    with contextlib.suppress(ImportError):
        import ctypes

        for name in ("libcrypto.so.4", "libcrypto.so.3", "libcrypto.so.1.1"):
            with contextlib.suppress(OSError, AttributeError):
                number = ctypes.CDLL(name).OpenSSL_version_num()
                return f"{number >> 28}.{number >> 20 & 0xFF}"
    return "none"
