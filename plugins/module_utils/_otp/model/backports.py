"""The CVE ids that a Debian changelog names.

A distribution patches the code and keeps every version number, so its changelog is the only record of what it fixed.
"""

from __future__ import annotations

import re
import zlib
from pathlib import Path

LIMIT = 4 * 2**20  # Bytes, packed or not. Debian's changelog of Erlang has under 100 kB.
# A record of the package, below erts-<version>. Mix and rebar3 copy that bin directory whole into a release.
IN_ERTS = "bin/erlmcp-package.json"
_ID = re.compile(rb"\bCVE-\d{4}-\d{4,12}\b")
# The last lines of a changelog from which Ubuntu's or Debian's tools have removed the older entries.
_CUT = re.compile(rb"^# (?:For older changelog entries|Older entries have been removed)", re.MULTILINE)
# The heading of an entry, with the version of OTP in its revision: "erlang (1:25.3.2.8+dfsg-1ubuntu4) noble; ...".
_HEADING = re.compile(rb"^[a-z][\w.+-]{0,99} \((?:\d{1,9}:)?(\d[\d.]{0,99})", re.MULTILINE)


def read(changelog: Path) -> bytes:
    """Return a package's changelog as it is stored, or nothing if it is missing."""
    try:
        with changelog.open("rb") as stream:
            return stream.read(LIMIT)
    except OSError:
        return b""


def named_in(changelog: Path) -> list[str]:
    """The sorted ids in a package's changelog, gzipped or plain. Empty if it is missing or damaged."""
    return named_in_bytes(read(changelog))


def named_in_bytes(data: bytes) -> list[str]:
    """As named_in(), for a caller that must be careful how it opens the file."""
    return sorted({found.decode() for found in _ID.findall(_unpacked(data))})


def is_cut(data: bytes) -> bool:
    """Tell whether a changelog has lost entries that may name backports to its version of OTP.

    Ubuntu ships only the ten newest entries. Nothing that matters is lost while they reach back to an earlier version.
    """
    text = _unpacked(data)
    return bool(_CUT.search(text)) and len(set(_HEADING.findall(text))) == 1


def _unpacked(data: bytes) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        return zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, LIMIT)
    except zlib.error:
        return b""
