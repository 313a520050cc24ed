"""The table that ends the role otp_rollout, or that shows its plan."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

from ...module_utils._otp.rollout.planning import Need
from .._terminal import columns, printable
from .plan import Kind, Outcome
from .run import Seen

_PLANS = {
    Need.NOTHING: "nothing to do",
    Need.SWITCH: "switch to {version}, with no restart",
    Need.RESTART: "switch to {version} and restart",
    Need.FINISH: "first, finish what an earlier run began",
}


@dataclass
class Notes:
    """What the role has learnt about a host before the waves."""

    settled_on: str | None = None  # the active tree, if the service ran that at the start
    rollback: tuple[str, str] | None = None  # the tree and the message, if this run saw an earlier turn roll back
    need: Need | None = None  # None until the host has installed the version, and is fit for it.
    known_changes: t.Sequence[str] = ()  # a sentence for each change of behaviour that its move crosses
    packages: t.Sequence[str] = ()  # those that an adoption removes
    stops_too: t.Sequence[str] = ()  # the other units that an adoption stops, and starts again


class Row(t.NamedTuple):
    name: str
    seen: Seen | None
    notes: Notes
    outcome: Outcome | None


def render(rows: list[Row], stopped_at: str | None, check_mode: bool) -> str:
    headings = ("HOST", "ACTIVE", "RUNNING", "PLAN" if check_mode else "RESULT")
    hosts: dict[str, list[str]] = {}
    for row in rows:
        for note in _notes(row.notes) if check_mode else ():
            hosts.setdefault(note, []).append(row.name)
    lines = [f"On {', '.join(names)} {note}" for note, names in hosts.items()]
    lines += dict.fromkeys(line for row in rows for line in row.notes.known_changes)
    if stopped_at:
        lines.append(f"The rollout stopped at {stopped_at}.")
    if left := [row.name for row in rows if row.outcome and row.outcome.kind is Kind.UNREACHABLE]:
        lines.append(f"These hosts were left behind: {', '.join(left)}. Run again once they answer.")
    return "\n".join([columns([headings, *(_cells(row, check_mode) for row in rows)]), *map(printable, lines)])


def _notes(notes: Notes) -> t.Iterator[str]:
    if notes.packages:
        yield f"these packages would go: {', '.join(notes.packages)}."
    if notes.stops_too:
        yield f"these units would be stopped too, and started again: {', '.join(notes.stops_too)}."


def _cells(row: Row, check_mode: bool) -> tuple[str | None, ...]:
    outcome, need, view = row.outcome, row.notes.need, row.seen and row.seen.view
    if outcome and outcome.is_success:
        text = outcome.message or outcome.kind.value
    elif outcome and not outcome.caused_by:
        text = str(outcome.code).replace("_", " ")
    elif need and row.seen and check_mode:
        text = _PLANS[need].format(version=row.seen.target["version"])
    else:
        text = "unchanged" if need is Need.NOTHING else "not reached"
    if not view:
        return row.name, "unknown", "unknown", text
    phase = f"; interrupted ({view['interrupted'].replace('_', ' ')})" if view["interrupted"] else ""
    return row.name, view["active"], ", ".join(view["running"]), text + phase
