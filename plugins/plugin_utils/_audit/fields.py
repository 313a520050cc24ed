"""The values that the feeds share. One that cannot be read raises ValueError or TypeError."""

from __future__ import annotations

import datetime
import re
import typing as t

from ...module_utils._core import order

# The feeds have named OTP as a whole in each of these ways.
WHOLE = ("pkg:github/erlang/otp", "pkg:software-id/erlang.org/otp", "pkg:otp/erlang")
APPLICATION = re.compile(r"pkg:otp/(?!erlang$)([a-z]\w*)", re.ASCII)
_ID = re.compile(r"[A-Z][A-Za-z0-9]*(?:-[A-Za-z0-9]+)+")
# A first number of four digits or more is a date.
VERSION = re.compile(r"(?:OTP[- ])?(\d{1,3}(?:\.\d+)*|R\d+[AB][-\d]*)(?:-rc\d+)?", re.ASCII)


def status_of(entry: t.Any, key: str = "status") -> str:
    return str(entry[key].strip().lower())


def as_list(value: object) -> list[t.Any]:
    if not isinstance(value, list):
        raise TypeError
    return value


def in_order(versions: t.Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(versions), key=order.parts))


def as_version(text: str) -> str:
    found = VERSION.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{text[:60]!r} is not a version of OTP")
    return re.sub(r"\.0(?=\d)", ".0.", found[1])  # No version has a leading zero: 3.01 is 3.0.1 with a dot lost.


def as_id(text: str) -> str:
    if not _ID.fullmatch(text):
        raise ValueError(f"{text[:60]!r} is not the id of an advisory")
    return text


def as_date(timestamp: str | None) -> str:
    return datetime.date.fromisoformat(timestamp[:10]).isoformat() if timestamp else ""
