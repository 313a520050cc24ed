"""The status of a version, from the store, the state file and the leases."""

from __future__ import annotations

import typing as t

from ..._core.errors import Code
from ..._core.store import read_state
from ..._host.home import Home
from ..store.state import Failure
from ..store.store import Store
from .lease import Lease

_INTERRUPTED: Failure = {
    "phase": "state",
    "error": str(Code.INTERRUPTED),
    "msg": "The run that was installing it did not finish.",
}


class VersionStatus(t.NamedTuple):
    status: str  # installing, installed, failed or not_installed
    failure: Failure | None  # of its last attempt


def status_of(home: Home, version: str) -> VersionStatus:
    entry = read_state(home)["versions"].get(version, {})
    deaths = [lease.cause_of_death() for lease in Lease.all_of(home) if lease.name.version == version]
    if None in deaths and entry.get("status") != "failed":
        return VersionStatus("installing", None)
    failure = entry.get("failure") or next(filter(None, deaths), None)
    if any(tree.version == version for tree in Store(home).published()):
        return VersionStatus("installed", failure)
    if failure or entry.get("status") == "installing":
        return VersionStatus("failed", failure or _INTERRUPTED)
    return VersionStatus("not_installed", None)
