"""Changing the state file. Hold the home's lock."""

from __future__ import annotations

from ..._core.store import STATE_FILE, Failure, State, SwitchIntent, read_state
from ..._host import clock
from ..._host.durable import write_record
from ..._host.home import Home


def record(home: Home, version: str, status: str | None, failure: Failure | None = None) -> None:
    """Note a version's status; None forgets the version."""
    before = read_state(home)
    versions = {name: entry for name, entry in before["versions"].items() if name != version}
    if status:
        versions[version] = {"status": status, "failure": {"at": clock.utc_now(), **failure} if failure else None}
    _replace(home, before, {**before, "versions": versions})


def forget_failures(home: Home) -> None:
    before = read_state(home)
    versions = {version: entry for version, entry in before["versions"].items() if not entry.get("failure")}
    _replace(home, before, {**before, "versions": versions})


def record_switch(home: Home, switch: SwitchIntent | None) -> None:
    before = read_state(home)
    _replace(home, before, {**before, "switch": switch})


def _replace(home: Home, before: State, after: State) -> None:
    if after != before:
        write_record(home.root / STATE_FILE, after, "state")
