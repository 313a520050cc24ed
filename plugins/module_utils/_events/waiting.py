"""Waiting for deliveries, and failing for those that were given up."""

from __future__ import annotations

import time
import typing as t
from pathlib import Path

from .._core.errors import BeamError, Code
from .._host.home import Home
from . import courier, mailbox
from .mailbox import Mailbox, handler_names

Dead = list[tuple[Mailbox, Path]]


def for_marked_handlers(home: Home, seconds: float) -> bool:
    boxes = [Mailbox(home, name) for name in handler_names(home)]
    boxes = [box for box in boxes if (handler := box.handler()) and handler["wait"]]

    def unreported() -> Dead:
        return [(box, path) for box in boxes for path in box.dead() if not box.read(path).get("reported")]

    if unreported():
        with mailbox.lock(home):
            if dead := unreported():
                error = failure(dead)
                for box, path in dead:
                    box.write(path, {**box.read(path), "reported": True})
                raise error
    return until_settled(home, boxes, seconds) and not unreported()


def until_settled(home: Home, boxes: t.Sequence[Mailbox], seconds: float, id: str | None = None) -> bool:
    """Wait until these handlers have nothing pending, or not the event `id`. False if the time runs out."""
    deadline = time.monotonic() + seconds
    woken = set()
    while busy := [box for box in boxes if box.has_pending(id)]:
        for box in busy:
            status = courier.job(home, box.name).status()
            if status.error and box.name in woken:
                raise status.error
            if status.state != "running":
                woken.add(box.name)
                courier.wake(home, box.name)
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    if any(courier.job(home, box.name).status().state == "running" for box in boxes):
        with mailbox.lock(home):
            pass  # A courier holds this until a delivery that it removed is also synced and counted.
    return True


def describe(box: Mailbox, path: Path) -> dict[str, object]:
    delivery = box.read(path)
    delivery.pop("reported", None)
    delivery.pop("unmatched", None)
    return {"handler": box.name, "id": mailbox.event_id(path), **delivery}


def failure(dead: Dead) -> BeamError:
    deliveries = [describe(box, path) for box, path in dead[:20]]
    box, path = dead[0]
    first = box.read(path)
    name = first["event"]["name"] if first["event"] else mailbox.event_id(path)
    last_line = first.get("output", "").strip().rpartition("\n")[2][-500:]
    cause = ": ".join(filter(None, (first.get("reason"), last_line)))
    more = f", and {len(dead) - 1} more" if len(dead) > 1 else ""
    return BeamError(
        Code.HANDLER_FAILED,
        f"The delivery of {name} to the handler {box.name} was given up ({cause}){more}.",
        "The change itself stands. Fix the handler, then run erlmcp.beam.notification with state: replayed.",
        dead=deliveries,
    )
