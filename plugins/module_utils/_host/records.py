"""Writing durable JSON files that carry a format version."""

from __future__ import annotations

import json
import typing as t
from pathlib import Path

from .._core.files import FORMAT
from . import durable


def encode_record(record: t.Mapping[str, t.Any]) -> bytes:
    return json.dumps({"format": FORMAT, **record}, sort_keys=True).encode() + b"\n"


def write_record(path: Path, record: t.Mapping[str, t.Any], what: str, mode: int = 0o644) -> None:
    durable.write_file(path, encode_record(record), what, mode)
