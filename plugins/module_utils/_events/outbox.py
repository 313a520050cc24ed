"""Announcing events. With no handler registered, nothing is stored or started."""

from __future__ import annotations

import contextlib
import os
import typing as t
from pathlib import Path

from .._host.home import Home
from . import courier, event, waiting
from .intents import Intents
from .registry import has_handlers, log_errors

_LINKS = "links"  # The topic of the intents that the home's lock guards.


class Proof(t.NamedTuple):
    """What is true of a path once a change is made."""

    path: Path
    target: str | None = None
    present: bool = True

    def holds(self) -> bool:
        if self.target is None:
            return os.path.lexists(self.path) == self.present
        return (os.path.islink(self.path) and os.readlink(self.path) == self.target) == self.present


def emit(home: Home, name: str, data: t.Mapping[str, object]) -> None:
    """Queue an event for the handlers that want it. Never waits for them, and never fails. Not for workers."""
    with log_errors(name):
        if has_handlers(home):
            courier.post(home, [event.new(home, name, data)])


@contextlib.contextmanager
def announcing(
    home: Home, name: str, data: t.Mapping[str, object], proof: Proof, urgent: bool = False
) -> t.Iterator[None]:
    """Emit an event if the block makes its change, even if we are killed just after it. Hold the home's lock.

    If the intent cannot be written the change is not made, unless it is a removal or is `urgent`.
    """
    if not has_handlers(home):
        yield
        return
    intents = Intents(home, _LINKS, _proven)
    declared = True
    with contextlib.ExitStack() as stack:
        try:
            intents.settle()
            declare = stack.enter_context(intents.carried_out())
            declare([(event.new(home, name, data), [str(proof.path), proof.target, proof.present])])
        except OSError:
            if proof.present and not urgent:
                raise
            declared = False  # A removal is how a full disk gets room.
        yield
    if not declared:
        emit(home, name, data)


def resume(home: Home, check_mode: bool = False) -> bool:
    """Finish what dead runs left, and say whether there was any. Hold the home's lock, except in check mode."""
    if not has_handlers(home):
        return False
    intents = Intents(home, _LINKS, _proven)
    stalled = courier.stalled(home)
    found = bool(stalled) or intents.exist()
    if not check_mode:
        intents.settle()
        for name in stalled:
            courier.wake(home, name)
    return found


def await_handlers(home: Home, seconds: float) -> bool:
    """Wait, without the home's lock, for the handlers marked `wait`. True when they are done; else call again.

    Raises `handler_failed` once for each delivery that was given up. One that is given up during the wait ends it
    with False, and is raised by the next call: a module outlives a killed playbook, and would tell nobody.
    """
    if not has_handlers(home):
        return True
    intents = Intents(home, _LINKS, _proven)
    if intents.exist():  # Its event could not be queued, as on a full disk. That must not pass for delivered.
        with home.lock():
            intents.settle()
    return waiting.for_marked_handlers(home, seconds)


def _proven(proof: list[t.Any]) -> bool:
    return Proof(Path(proof[0]), proof[1], proof[2]).holds()
