"""Comparing two copies of one of OTP's applications: the code of their modules, and the records in their headers."""

from __future__ import annotations

import hashlib
import re
import struct
import typing as t
import zlib

from ..inspection.view import View

_LARGEST = 16 * 2**20
_GZIP = b"\x1f\x8b"
# The chunks with a module's code. `beam_lib:md5` also covers Meta, which older versions of Mix strip from a release.
_CODE = (b"Atom", b"AtU8", b"Code", b"StrT", b"ImpT", b"ExpT", b"FunT", b"LitT")
_TOKEN = re.compile(r"""%.*|\$\\?.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w@]+|<<|>>|\S""", re.ASCII)
_OPENING, _CLOSING = ("(", "[", "{", "<<"), (")", "]", "}", ">>")


def code_digest(module: bytes) -> str | None:
    """Return a hash of a module's code, which ignores debug information. None if it is no module."""
    try:
        data = zlib.decompressobj(wbits=31).decompress(module, _LARGEST) if module.startswith(_GZIP) else module
        chunks, offset = {}, 12
        while offset < len(data):
            name, size = struct.unpack_from(">4sI", data, offset)
            chunks[name] = data[offset + 8 : offset + 8 + size]
            offset += 8 + size + -size % 4
    except (zlib.error, struct.error):
        return None
    if data[8:12] != b"BEAM" or b"Code" not in chunks:
        return None
    return hashlib.sha256(b"".join(chunks.get(name, b"") for name in _CODE)).hexdigest()


def changed_modules(application: str, reference: str) -> list[str]:
    """Return the modules in an application's directory that the reference lacks, or has with other code."""
    changed = []
    for name in (name for name in View().names(f"{application}/ebin") if name.endswith(".beam")):
        ours, theirs = (_read(f"{directory}/ebin/{name}") for directory in (application, reference))
        if ours != theirs and (code_digest(ours) or "") != code_digest(theirs):
            changed.append(name.removesuffix(".beam"))
    return changed


def records_in(header: str) -> set[tuple[str, ...]]:
    """Return each record that a header defines, as its name and the names of its fields."""
    tokens = [token.strip("'") or token for token in _TOKEN.findall(header) if not token.startswith("%")]
    starts = [index + 3 for index in range(len(tokens)) if tokens[index : index + 3] == ["-", "record", "("]]
    return {(*tokens[start : start + 1], *_fields(tokens, start + 2)) for start in starts}


def _fields(tokens: t.Sequence[str], start: int) -> t.Iterator[str]:
    """Yield the first word of each item between the brace at `start` and the one that closes it."""
    depth = 0
    for index in range(start, len(tokens) - 1):
        depth += (tokens[index] in _OPENING) - (tokens[index] in _CLOSING)
        if depth == 0:
            return
        if depth == 1 and (index == start or tokens[index] == ",") and tokens[index + 1] != "}":
            yield tokens[index + 1]


def changed_records(application: str, later: str) -> list[str]:
    """Return the records in an application's headers that its later version lacks, or has with other fields."""
    old, new = _headers(application), _headers(later)
    if old == new:
        return []
    before, after = (set().union(*(records_in(text.decode("latin-1")) for text in texts)) for texts in (old, new))
    return sorted({record[0] for record in before - after if record})


def _headers(application: str) -> list[bytes]:
    names = View().names(f"{application}/include")
    return [_read(f"{application}/include/{name}") for name in names if name.endswith(".hrl")]


def _read(path: str) -> bytes:
    return View().read(View().resolve(path) or path, _LARGEST) or b""
