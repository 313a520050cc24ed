"""Looking at sessions, which renews none."""

from __future__ import annotations

import itertools
import time
import typing as t

from .._core.errors import BeamError, Code
from .._host import holds
from .host import SessionHost
from .session import Session, SessionId, session_id
from .store import SessionStore, after
from .tool import tools_of

MAX_PAGE = 10_000


def one(host: SessionHost, id: SessionId) -> dict[str, object]:
    with host.open() as store:
        ping_ms, session = _ping(store), store.fetch(id)
    tools = [tool.describe() for tool in tools_of(host.home, host.backend, [id]) if tool.belongs_to(session)]
    return {"ping_ms": ping_ms, "found": bool(session), "session": session and session.as_dict(), "tools": tools}


def page(host: SessionHost, params: t.Mapping[str, t.Any]) -> dict[str, object]:
    limit, prefix, metadata = params["limit"], params["id_prefix"] or "", params["metadata"] or {}
    if not 0 <= limit <= MAX_PAGE:
        raise BeamError(Code.INVALID_INPUT, f"limit is {limit}.", f"Give 0 to {MAX_PAGE}, and page on with `after`.")
    version = params["otp_version"]
    start = max(prefix, after(session_id(params["after"])) if params["after"] else "")

    def matches(session: Session) -> bool:
        in_range = not version or (session.otp_version is not None and version.accepts(session.otp_version))
        return in_range and all(
            name in session.metadata and session.metadata[name] == value for name, value in metadata.items()
        )

    with host.open() as store:
        ping_ms = _ping(store)
        if limit == 0:
            return {"ping_ms": ping_ms}
        candidates = itertools.takewhile(lambda session: session.id.startswith(prefix), store.scan(start))
        found = list(itertools.islice(filter(matches, candidates), limit + 1))
    return {
        "ping_ms": ping_ms,
        "sessions": [session.as_dict() for session in found[:limit]],
        "next": found[limit - 1].id if len(found) > limit else None,
        "holds": {version: len(ids) for version, ids in holds.of(host.home, host.backend.key).items()},
    }


def _ping(store: SessionStore) -> float:
    began = time.perf_counter()
    store.ping()
    return round((time.perf_counter() - began) * 1000, 3)
