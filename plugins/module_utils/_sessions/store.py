"""What every session store does. A store supplies a few primitives; all the rules are here, once."""

from __future__ import annotations

import abc
import dataclasses
import random
import time
import typing as t

from .._core.errors import BeamError, Code
from .session import Session, SessionId

Stored = dict[SessionId, Session]
Changes = dict[SessionId, t.Optional[Session]]  # None removes the record
BATCH = 500  # Records in one transaction: a cancel never waits for more than this.
_CONTENTION_SECONDS = 60


class Swap(t.NamedTuple):
    id: SessionId
    old: bytes | None
    new: bytes | None
    expires_at: int | None


def batches(ids: t.Iterable[SessionId]) -> list[list[SessionId]]:
    listed = list(ids)
    return [listed[start : start + BATCH] for start in range(0, len(listed), BATCH)]


class SessionStore(abc.ABC):
    name: str  # for messages

    @abc.abstractmethod
    def now(self) -> int:
        """Milliseconds since 1970, by the one clock that all users of the store share."""

    @abc.abstractmethod
    def ping(self) -> None:
        """One round trip, which waits for no writer."""

    @abc.abstractmethod
    def expired(self, now: int) -> list[SessionId]: ...

    @abc.abstractmethod
    def compact(self) -> None: ...

    @abc.abstractmethod
    def _get(self, ids: t.Sequence[SessionId]) -> dict[SessionId, bytes]: ...

    @abc.abstractmethod
    def _ids_from(self, start: str, limit: int) -> list[SessionId]:
        """The first ids that do not sort before `start`, by their UTF-8 bytes."""

    @abc.abstractmethod
    def _swap(self, swaps: t.Sequence[Swap]) -> bool:
        """Make all the swaps at once, or none if any record is no longer `old`."""

    def read(self, ids: t.Iterable[SessionId]) -> Stored:
        """The records that exist, expired or not."""
        return {id: session for batch in batches(ids) for id, session in self._decode(self._get(batch)).items()}

    def fetch(self, id: SessionId) -> Session | None:
        session = self.read([id]).get(id)
        return session if session and not session.expired(self.now()) else None

    def scan(self, start: str = "") -> t.Iterator[Session]:
        """The live sessions, in the order of their ids."""
        while ids := self._ids_from(start, BATCH):
            stored, now = self.read(ids), self.now()
            yield from (stored[id] for id in ids if id in stored and not stored[id].expired(now))
            start = after(ids[-1])

    def change(
        self, ids: t.Sequence[SessionId], decide: t.Callable[[Stored, int], Changes], check_mode: bool = False
    ) -> tuple[Stored, Changes]:
        """Apply what `decide` makes of these records and the time. It is asked again if another writer came first."""
        deadline = time.monotonic() + _CONTENTION_SECONDS
        while time.monotonic() < deadline:
            old = self._get(ids)
            stored = self._decode(old)
            changes = decide(stored, self.now())
            swaps = [
                Swap(id, old.get(id), new.encode() if new else None, new.expires_at if new else None)
                for id, new in changes.items()
            ]
            if check_mode or not swaps or self._swap(swaps):
                return stored, changes
            time.sleep(random.uniform(0, 0.01))
        raise BeamError(Code.LOCK_TIMEOUT, f"Other writers keep changing these sessions in {self.name}.", "Run again.")

    def access(self, ids: t.Sequence[SessionId], check_mode: bool = False) -> tuple[Stored, Changes]:
        """Renew sessions: all of them, or none if one is not found."""

        def renewed(stored: Stored, now: int) -> Changes:
            for id in ids:
                if id not in stored or stored[id].expired(now):
                    raise not_found(id)
            return {id: dataclasses.replace(stored[id], last_accessed=max(now, stored[id].last_accessed)) for id in ids}

        return self.change(ids, renewed, check_mode)

    def _decode(self, records: t.Mapping[SessionId, bytes]) -> Stored:
        return {id: Session.decode(data, f"The session {id!r} in {self.name}") for id, data in records.items()}


def after(id: str) -> str:
    """The first text that sorts after an id, and before every later one."""
    return id + "\x01"


def not_found(id: SessionId) -> BeamError:
    return BeamError(
        Code.SESSION_NOT_FOUND,
        f"There is no session {id!r} in this store: it has expired, was cancelled, or never began.",
        "Check the id and the backend, or begin it with erlmcp.beam.session_backend.",
    )
