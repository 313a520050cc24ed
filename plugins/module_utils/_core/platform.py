"""The platform: what two hosts must agree on to share a build."""

from __future__ import annotations

import contextlib
import os
import sys
import typing as t
from pathlib import Path

from ansible.module_utils import distro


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


def label(platform: Platform) -> str:
    """The platform as lock files and reports name it."""
    return "{distro} {release} {arch}, {libc}, openssl {openssl}".format_map(platform)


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
