"""The state file: what the store cannot tell, which is failures and a switch under way. Losing it loses no install.

Change it with the store's lock held.
"""

from __future__ import annotations

import typing as t

from ..._host import clock
from ..._host.home import Home
from ..._host.records import read_rebuildable, write_record

_FILE = "cache/otp-manager.state"


class Failure(t.TypedDict, total=False):
    phase: str
    error: str
    msg: str
    at: str


class VersionState(t.TypedDict, total=False):
    status: str
    failure: Failure | None


class Switch(t.TypedDict):
    """The intent of a switch: the targets that the two links are to have."""

    current: str | None
    previous: str
    rollback: bool


class State(t.TypedDict):
    versions: dict[str, VersionState]
    switch: Switch | None


def read(home: Home) -> State:
    found = read_rebuildable(home.root / _FILE) or {}
    versions: t.Any = found["versions"] if isinstance(found.get("versions"), dict) else {}
    return {
        "versions": {
            version: t.cast("VersionState", one) for version, one in versions.items() if isinstance(one, dict)
        },
        "switch": found["switch"] if isinstance(found.get("switch"), dict) else None,
    }


def record(home: Home, version: str, status: str | None, failure: Failure | None = None) -> None:
    """Note a version's status; None forgets the version."""
    before = read(home)
    versions = {name: entry for name, entry in before["versions"].items() if name != version}
    if status:
        versions[version] = {"status": status, "failure": {"at": clock.utc_now(), **failure} if failure else None}
    _replace(home, before, {**before, "versions": versions})


def failed_versions(home: Home) -> list[str]:
    return [version for version, entry in read(home)["versions"].items() if entry.get("failure")]


def forget_failures(home: Home) -> None:
    before = read(home)
    versions = {version: entry for version, entry in before["versions"].items() if not entry.get("failure")}
    _replace(home, before, {**before, "versions": versions})


def record_switch(home: Home, switch: Switch | None) -> None:
    before = read(home)
    _replace(home, before, {**before, "switch": switch})


def _replace(home: Home, before: State, after: State) -> None:
    if after != before:
        write_record(home.root / _FILE, after, "state")
