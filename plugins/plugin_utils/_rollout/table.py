"""The table that ends a rollout, or that shows its plan."""

from __future__ import annotations

import typing as t

from ...module_utils._otp.rollout.planning import Need
from .._terminal import columns, printable
from .state import Row

_PLANS = {
    Need.NOTHING: "nothing to do",
    Need.SWITCH: "switch to {version}, with no restart",
    Need.RESTART: "switch to {version} and restart",
    Need.FINISH: "first, finish what an earlier run began",
}


def render(rows: list[Row], check_mode: bool) -> str:
    headings = ("HOST", "ACTIVE", "RUNNING", "PLAN" if check_mode else "RESULT")
    cells = [(row.name, *_seen(row), _last_cell(row, check_mode)) for row in rows]
    hosts: dict[str, list[str]] = {}
    for row in rows:
        for note in _notes(row) if check_mode else ():
            hosts.setdefault(note, []).append(row.name)
    notes = [f"On {', '.join(names)} {note}" for note, names in hosts.items()]
    notes += dict.fromkeys(line for row in rows for line in row.known_changes)
    return "\n".join([columns([headings, *cells]), *map(printable, notes)])


def _notes(row: Row) -> t.Iterator[str]:
    if row.packages:
        yield f"these packages would go: {', '.join(row.packages)}."
    if row.stops_too:
        yield f"these units would be stopped too, and started again: {', '.join(row.stops_too)}."


def _seen(row: Row) -> tuple[str | None, str]:
    return (row.view["active"], ", ".join(row.view["running"])) if row.view else ("unknown", "unknown")


def _last_cell(row: Row, check_mode: bool) -> str:
    if row.outcome:
        text = row.outcome
    elif row.need and check_mode:
        text = _PLANS[row.need].format(version=row.version)
    else:
        text = "unchanged" if row.need is Need.NOTHING else "not reached"
    phase = row.view["interrupted"] if row.view else None
    return f"{text}; interrupted ({phase.replace('_', ' ')})" if phase else text
