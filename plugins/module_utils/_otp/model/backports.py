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


def named_in(changelog: Path) -> list[str]:
    """The sorted ids in a package's changelog, gzipped or plain. Empty if it is missing or damaged."""
    try:
        with changelog.open("rb") as stream:
            return named_in_bytes(stream.read(LIMIT))
    except OSError:
        return []


def named_in_bytes(data: bytes) -> list[str]:
    """As named_in(), for a caller that must be careful how it opens the file."""
    if data.startswith(b"\x1f\x8b"):
        try:
            data = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(data, LIMIT)
        except zlib.error:
            return []
    return sorted({found.decode() for found in _ID.findall(data)})
