"""How much memory and log a tool may use."""

from __future__ import annotations

import contextlib
import os
import re
import struct
import typing as t
from decimal import Decimal
from pathlib import Path

from .._core.errors import BeamError, Code


class MemoryLimit(t.NamedTuple):
    bytes: int | None
    warn_percent: int = 85


_PROFILES = {"tool": MemoryLimit(400_000_000), "context": MemoryLimit(800_000_000, 90), "none": MemoryLimit(None)}


def size(option: str, value: str, least: int) -> int:
    """Bytes. As in GNU tools, MB is a million, while M and MiB are 2^20."""
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,6})?) ?(?:([KMGT])(B|IB)?|B)?", value.upper())
    if not found:
        raise BeamError(Code.INVALID_INPUT, f"{option} is {value!r:.80}.", "Write a size such as 512MiB or 2GB.")
    power = " KMGT".index(found[2] or " ")
    number = int(Decimal(found[1]) * (1000 if found[3] == "B" else 1024) ** power)
    if number < least:
        raise BeamError(
            Code.INVALID_INPUT, f"{option} is {number} bytes, and {least} is the least.", "Add a unit, as in MB."
        )
    return number


def memory_limit(value: str) -> MemoryLimit:
    return _PROFILES.get(value) or MemoryLimit(size("memory_limit", value, 1_000_000))


def heap_flags(limit: int, shared_binaries: bool) -> str:
    """The flags with which a VM kills an Erlang process that outgrows `limit` bytes. It counts in words."""
    return f"+hmax {limit // struct.calcsize('P')} +hmaxk true" + (" +hmaxib true" if shared_binaries else "")


class Log:
    """The newest output of a tool, in two files that together stay within a limit."""

    def __init__(self, path: Path, limit: int = 0) -> None:
        self._path, self._older = path, path.with_name(f"{path.name}.1")
        self._half = limit // 2
        self._size = 0

    def clear(self) -> None:
        self._older.unlink(missing_ok=True)
        self._path.unlink(missing_ok=True)
        self._path.touch(0o600)

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # A full disk costs the log, not the tool.
            while data:
                if self._size >= self._half:
                    os.replace(self._path, self._older)
                    self._size = 0
                with open(os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "wb", 0) as stream:
                    written = stream.write(data[: self._half - self._size])
                self._size += written
                data = data[written:]

    def tail(self, length: int = 64 * 1024) -> str:
        data = b""
        for path in (self._older, self._path):
            with contextlib.suppress(FileNotFoundError), path.open("rb") as stream:
                stream.seek(max(0, os.fstat(stream.fileno()).st_size - length))
                data += stream.read(length)
        return data[-length:].decode(errors="replace")
