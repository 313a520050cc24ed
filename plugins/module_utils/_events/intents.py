"""Intents: events written down before their change, so that a run killed after the change loses none."""

from __future__ import annotations

import contextlib
import os
import typing as t

from .._core.files import read_record
from .._host import durable
from .._host.home import Home
from .._host.records import write_record
from . import courier, mailbox
from .event import Event
from .registry import handler_names, log_errors

Claims = list[tuple[Event, t.Any]]  # Each event, with what will prove that its change was made.


class Intents:
    """The intent of one topic. Callers hold a lock on the topic, so an intent that they find is a dead run's."""

    def __init__(self, home: Home, topic: str, proven: t.Callable[[t.Any], bool]) -> None:
        self._home = home
        self._path = home.root / "events/intents" / f"{topic}.json"
        self._proven = proven

    def exist(self) -> bool:
        return os.path.exists(self._path)

    def settle(self, made: bool = False) -> None:
        """Queue the events whose change was made, and drop the others."""
        if self.exist() and (intent := read_record(self._path)):
            courier.post(self._home, [event for event, proof in intent["claims"] if made or self._proven(proof)])
            durable.remove(self._path, "intent")

    @contextlib.contextmanager
    def carried_out(self) -> t.Iterator[t.Callable[[Claims], None]]:
        """Yield the function that declares the block's events, before it makes its change. Call settle() first."""
        made = False
        try:
            yield self._declare
            made = True
        finally:
            with log_errors(self._path.stem):  # The intent stays, for the next run.
                self.settle(made)

    def _declare(self, claims: Claims) -> None:
        boxes = [mailbox.Mailbox(self._home, name) for name in handler_names(self._home)]
        wanted = {event["id"] for box in boxes for event in box.wanted([event for event, _proof in claims])}
        if claims := [claim for claim in claims if claim[0]["id"] in wanted]:
            write_record(self._path, {"claims": claims}, "intent", mailbox.PRIVATE_FILE)
        else:
            durable.remove(self._path, "intent")
