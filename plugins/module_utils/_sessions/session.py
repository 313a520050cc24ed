"""A session's record, and the checks on what users put in it."""

from __future__ import annotations

import dataclasses
import re
import typing as t

from .._core.errors import BeamError, Code
from .._core.files import parse_record
from .._events.event import user_data
from .._host.arguments import Params
from .._host.durable import encode_record

SessionId = t.NewType("SessionId", str)
ToolName = t.NewType("ToolName", str)

DEFAULT_TIMEOUT_MS = 3_600_000
INFINITY = "infinity"
_MAX_TIMEOUT_MS = 10**14  # Redis keeps the expiry as a double, which must stay exact.


def session_id(value: object) -> SessionId:
    if not isinstance(value, str):
        raise BeamError(
            Code.INVALID_INPUT, f"The session id {value!r:.80} is not a string.", "Quote it, or add `| string`."
        )
    if not value.strip() or len(value) > 256 or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", value):
        raise BeamError(
            Code.INVALID_INPUT,
            f"{value!r:.80} is not a session id.",
            "Use 1 to 256 characters and no control characters.",
        )
    return SessionId(value)


def tool_name(value: object) -> ToolName:
    if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", value):
        raise BeamError(
            Code.INVALID_INPUT, f"{value!r:.80} is not a tool name.", "Use 1 to 64 letters, digits and . _ -"
        )
    return ToolName(value)


@dataclasses.dataclass(frozen=True)
class Session:
    id: SessionId
    created_at: int  # milliseconds since 1970, by the store's clock
    last_accessed: int
    timeout_ms: int | str = DEFAULT_TIMEOUT_MS
    metadata: dict[str, t.Any] = dataclasses.field(default_factory=dict)
    otp_version: str | None = None

    @property
    def expires_at(self) -> int | None:
        return self.last_accessed + self.timeout_ms if isinstance(self.timeout_ms, int) else None

    def expired(self, now: int) -> bool:
        return self.expires_at is not None and now > self.expires_at

    def as_dict(self) -> dict[str, t.Any]:
        return dict(vars(self))

    def encode(self) -> bytes:
        return encode_record(self.as_dict())

    @classmethod
    def decode(cls, data: bytes, origin: str) -> Session:
        record = parse_record(data, origin)
        if record.keys() != _TYPES.keys() or not all(isinstance(record[name], _TYPES[name]) for name in record):
            raise BeamError(Code.CORRUPT_STATE, f"{origin} is corrupt.", "Restore it from a backup, or move it away.")
        return cls(**record)


_TYPES: dict[str, t.Any] = {
    "id": str,
    "created_at": int,
    "last_accessed": int,
    "timeout_ms": (int, str),
    "metadata": dict,
    "otp_version": (str, type(None)),
}


class VersionRange(t.Protocol):
    """What a user wrote for otp_version, where that is not one exact version."""

    def accepts(self, version: str) -> bool: ...

    def newest(self, versions: t.Iterable[str]) -> str | None: ...


class Fields(t.TypedDict, total=False):
    """What a user gave for one session."""

    timeout_ms: int | str
    metadata: dict[str, object]
    otp_version: str | VersionRange | None


def requested(entries: t.Iterable[Params], defaults: Params) -> dict[SessionId, Fields]:
    """For each session, the checked fields that the user gave. The caller has parsed the versions; "" is none."""
    found: dict[SessionId, Fields] = {}
    for entry in entries:
        id = session_id(entry["id"])
        if id in found:
            raise BeamError(Code.INVALID_INPUT, f"The session {id!r} is listed twice.", "List it once.")
        given = {name: value for source in (defaults, entry) for name, value in source.items() if value is not None}
        fields = found[id] = Fields()
        if "timeout_ms" in given:
            fields["timeout_ms"] = _timeout(given["timeout_ms"])
        if "metadata" in given:
            fields["metadata"] = user_data("metadata", given["metadata"])
        if "otp_version" in given:
            fields["otp_version"] = given["otp_version"] or None
    return found


def _timeout(value: object) -> int | str:
    if value == INFINITY:
        return INFINITY
    if re.fullmatch(r"[0-9]{1,15}", str(value)) and 0 < int(str(value)) <= _MAX_TIMEOUT_MS:
        return int(str(value))
    raise BeamError(
        Code.INVALID_INPUT, f"timeout_ms is {value!r:.80}.", "Give whole milliseconds above 0, or infinity."
    )
