"""A lock as text: YAML with one value on a line, in a fixed order, so that a change gives a short diff."""

from __future__ import annotations

import re
import typing as t

import yaml

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.files import FORMAT
from ...module_utils._core.versions import is_version
from ...module_utils._otp.methods.registry import CACHE, METHODS
from .entries import CompanionKey, Lock, LockedCompanion, LockedRuntime, RuntimeKey

_HEADER = "# Written by the playbooks erlmcp.beam.lock and erlmcp.beam.patch. Keep it in version control.\n"
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})(\s|$)", re.MULTILINE)
_SHA256 = re.compile(r"sha256:[0-9a-f]{64}")
# It reads every value as text, so that a version such as 28.10 keeps its zero.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_VALID: dict[str, t.Callable[[str], object]] = {
    "digest": _SHA256.fullmatch,
    "artifact": _SHA256.fullmatch,
    "checksum": re.compile(rf"{_SHA256.pattern}|git:[0-9a-f]{{40,64}}").fullmatch,
    "method": lambda method: method in METHODS and method != CACHE,
}


def render(lock: Lock) -> str:
    sections = [f"{_HEADER}format: {FORMAT}\n"]
    for name, entries in (("runtimes", lock.runtimes), ("companions", lock.companions)):
        if entries:
            sections.append(f"{name}:\n" + "\n".join(_render_entry(*pair) for pair in sorted(entries.items())))
    return "\n".join(sections)


def parse(data: bytes, origin: str) -> Lock:
    try:
        if _CONFLICT.search(data.decode(errors="replace")):
            raise ValueError("it has merge conflict markers")
        document = yaml.load(data, _LOADER) or {"format": str(FORMAT)}
        if not isinstance(document, dict) or not str(document.get("format")).isdecimal():
            raise ValueError("it has no format number")
        if int(document["format"]) > FORMAT:
            cause = f"{origin} has format {document['format']}, and this release knows {FORMAT}."
            raise BeamError(Code.NEWER_FORMAT, cause, "Upgrade erlmcp.beam.")
        if unknown := sorted(set(document) - {"format", "runtimes", "companions"}):
            raise ValueError(f"it has the unknown key {unknown[0]}")
        lock = Lock(
            _entries(document.get("runtimes"), RuntimeKey, LockedRuntime),
            _entries(document.get("companions"), CompanionKey, LockedCompanion),
        )
        if odd := [entry.version for entry in lock.runtimes.values() if not is_version(entry.version)]:
            raise ValueError(f"{odd[0]!r} is not an OTP version")
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise BeamError(
            Code.BAD_LOCK_FILE,
            f"{origin} is not a valid lock file: {' '.join(str(error).split())}.",
            "Restore it from version control, or keep one side of the merge. Then run erlmcp.beam.lock.",
        ) from None
    return lock


def _render_entry(key: t.Any, entry: t.Any) -> str:
    values = {name: str(value) for name, value in {**key._asdict(), **entry._asdict()}.items() if value}
    return yaml.safe_dump([values], sort_keys=False, width=2**16)


def _entries(rows: object, key_type: t.Any, entry_type: t.Any) -> dict[t.Any, t.Any]:
    """The two types are the named tuples of one section."""
    if rows and not isinstance(rows, list):
        raise ValueError("a section is not a list")
    entries: dict[t.Any, t.Any] = {}
    names = (*key_type._fields, *entry_type._fields)
    for row in t.cast("list[object]", rows or []):
        if not isinstance(row, dict) or not all(isinstance(value, str) for value in row.values()):
            raise ValueError("an entry is not a list of names and values")
        _check(row, names, optional={"options", *entry_type._field_defaults})
        key = key_type(*(row.get(name, "") for name in key_type._fields))
        entry = entry_type(*(row.get(name, "") for name in entry_type._fields))
        if entries.setdefault(key, entry) != entry:
            raise ValueError(f"it has two different entries for {key}")
    return entries


def _check(row: dict[str, str], names: t.Sequence[str], optional: t.Container[str]) -> None:
    if missing := [name for name in names if name not in optional and not row.get(name)]:
        raise ValueError(f"an entry lacks {missing[0]}")
    for name, value in row.items():
        if name not in names:
            raise ValueError(f"an entry has the unknown key {name}")
        if name in _VALID and not _VALID[name](value):
            raise ValueError(f"{value!r} is not a valid {name}")
