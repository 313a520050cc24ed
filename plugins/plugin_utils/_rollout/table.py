"""The table that ends a rollout, or that shows its plan."""

from __future__ import annotations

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
    removals: dict[str, list[str]] = {}
    for row in rows:
        if check_mode and row.packages:
            removals.setdefault(", ".join(row.packages), []).append(row.name)
    notes = [f"On {', '.join(hosts)} these packages would go: {packages}." for packages, hosts in removals.items()]
    return "\n".join([columns([headings, *cells]), *map(printable, notes)])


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
