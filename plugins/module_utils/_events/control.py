"""What a user does with the outbox: send an event, and resume, replay, discard or stop deliveries."""

from __future__ import annotations

import contextlib
import re
import typing as t
from pathlib import Path

from .._core.errors import BeamError, Code
from .._host import durable
from .._host.home import Home
from . import courier, event, mailbox, outbox, waiting
from .handlers import selected
from .mailbox import Mailbox
from .transports import GRACE

_OURS = ("download", "build", "verify", "otp", "session", "tool")
Result = dict[str, object]


def perform(home: Home, params: t.Mapping[str, t.Any], check_mode: bool) -> Result:
    state = params["state"]
    given_id = None if params["id"] is None else event.request_id(params["id"])
    id: str | None = given_id
    boxes = selected(home, params["handler"])
    dead_before = {path for box in boxes for path in box.dead()}
    if state == "sent":
        sent = event.new(
            home, _name(params["name"]), event.user_data("data", params["data"] or {}), given_id, params["urgent"]
        )
        id, result = sent["id"], _send(home, sent, check_mode)
    elif state == "resumed":
        result = {"changed": _resume(home, check_mode)}
    elif state == "stopped":
        return _stop(home, boxes, check_mode)
    else:
        revived, result = _clear_dead(home, boxes, id, state == "replayed", check_mode)
        dead_before -= revived
    if params["wait"] and state != "discarded" and not check_mode:
        try:
            _wait(home, boxes, id, dead_before, params["wait_timeout"])
        except BeamError as error:
            return {**result, **error.as_result(), "failed": True}
    return result


def _resume(home: Home, check_mode: bool) -> bool:
    # A first look without the lock, which a read-only home cannot give.
    needed = outbox.resume(home, check_mode=True)
    if check_mode or not needed:
        return needed
    with home.lock():
        return outbox.resume(home)


def _send(home: Home, sent: event.Event, check_mode: bool) -> Result:
    boxes = [box for box in selected(home, None) if box.wanted([sent])]
    new = [box.name for box in boxes if not box.has_pending(sent["id"])]
    if boxes and not check_mode:
        courier.post(home, [sent])
        for box in boxes:
            for path in _with_id(box.dead(), sent["id"]):
                delivery = box.read(path)
                if delivery.get("reason") == "outbox_full" and delivery["event"] == sent:
                    raise BeamError(
                        Code.OUTBOX_FULL,
                        f"The handler {box.name} has too many deliveries pending, so this one is kept as dead.",
                        "Fix the handler or raise max_pending, then use state: replayed.",
                        id=sent["id"],
                    )
    diff = {"before": {}, "after": dict.fromkeys(new, sent["name"])}
    return {"changed": bool(new), "id": sent["id"], "handlers": [box.name for box in boxes], "diff": diff}


def _stop(home: Home, boxes: list[Mailbox], check_mode: bool) -> Result:
    jobs = {box.name: courier.job(home, box.name) for box in boxes}
    running = [name for name, job in jobs.items() if job.status().state == "running"]
    if not check_mode:
        for job in jobs.values():
            job.signal_stop()
        for job in jobs.values():
            job.stop(GRACE)
    diff = {"before": dict.fromkeys(running, "running"), "after": dict.fromkeys(running, "stopped")}
    return {"changed": bool(running), "handlers": running, "diff": diff}


def _clear_dead(
    home: Home, boxes: list[Mailbox], id: str | None, replay: bool, check_mode: bool
) -> tuple[set[Path], Result]:
    with mailbox.lock(home) if boxes and not check_mode else contextlib.nullcontext():
        dead = [(box, path) for box in boxes for path in _with_id(box.dead(), id)]
        for box, path in [] if check_mode else dead:
            if replay:
                box.queue(path.name, {"event": box.read(path)["event"], "attempts": 0})
            durable.remove(path, "delivery")
    names = sorted({box.name for box, _path in dead})
    for name in names if replay and not check_mode else []:
        courier.wake(home, name)
    labels = [f"{box.name} {mailbox.event_id(path)}" for box, path in dead]
    diff = {"before": dict.fromkeys(labels, "dead"), "after": dict.fromkeys(labels if replay else [], "pending")}
    return {path for _box, path in dead}, {"changed": bool(dead), "handlers": names, "count": len(dead), "diff": diff}


def _wait(home: Home, boxes: list[Mailbox], id: str | None, dead_before: set[Path], seconds: float) -> None:
    if not waiting.until_settled(home, boxes, seconds, id):
        raise BeamError(
            Code.WAIT_TIMEOUT, f"Deliveries are still pending after {seconds:g} s, and go on.", "See notification_info."
        )
    if dead := [(box, path) for box in boxes for path in _with_id(box.dead(), id) if path not in dead_before]:
        raise waiting.failure(dead)


def _with_id(paths: list[Path], id: str | None) -> list[Path]:
    return [path for path in paths if id in (None, mailbox.event_id(path))]


def _name(name: str) -> str:
    if len(name) > 128 or not re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name):
        raise BeamError(Code.INVALID_INPUT, f"{name!r:.80} is not an event name.", "Write one such as deploy.finished.")
    if name.partition(".")[0] in _OURS:
        raise BeamError(
            Code.INVALID_INPUT, f"Names like {name} belong to erlmcp.beam.", "Begin yours with another word."
        )
    return name
