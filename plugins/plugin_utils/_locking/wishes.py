"""What each host's variables ask a lock file for."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core import platform
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.versions import sort_key
from ...module_utils._host.change import Result
from .._lockfile import file
from .._lockfile.entries import Lock, RuntimeKey
from .._play.shared import SharedState
from .._remote import Remote, Variables
from .._role import checking, companions, locking, notices
from .._role.companions import Companion
from .._role.context import RoleContext


@dataclass(frozen=True)
class Wish:
    host: str
    path: Path  # of its lock file
    key: RuntimeKey | None  # None for a host that is to have no OTP.
    platform: Platform
    active: str | None  # its active version, if that meets the request
    latest: bool
    companions: t.Sequence[Companion]  # without their URLs, which may hold passwords

    def served_by(self, lock: Lock) -> RuntimeKey | None:
        """Return the key of the entry that the host gets from this lock, if there is one."""
        return lock.serving(self.key, self.platform) if self.key else None


def survey(remote: Remote, _args: Variables) -> Result:
    context = RoleContext.of(remote)
    spec = context.spec
    path = lock_path(context)
    notices.misspelt_variables(context)
    version = spec.version
    found = checking.ask_host(context)
    wish = Wish(
        context.name,
        path,
        None if spec.removes else locking.key_of(context, version, found["platform"]),
        found["platform"],
        found["active"] if found["active"] and version.accepts(found["active"]) else None,
        spec.state == "latest",
        [companion._replace(url=None) for companion in companions.wanted(context)],
    )
    context.shared.save(context.name, wish)
    return {}


def lock_path(context: RoleContext) -> Path:
    if not context.spec.lock_file:
        remedy = "Set it to a path on the controller, such as otp.lock, best in the inventory."
        raise BeamError(Code.INVALID_INPUT, "otp_lock_file is not set.", remedy)
    return file.path_of(context.spec.lock_file)


def of_play(remote: Remote) -> list[Wish]:
    """Of the hosts that have answered, in the inventory's order."""
    shared = SharedState.of(remote.play)
    return list(filter(None, (shared.read(Wish, name) for name in remote.task_vars["ansible_play_hosts_all"])))


def by_entry(wishes: t.Iterable[Wish]) -> dict[tuple[Path, RuntimeKey], list[Wish]]:
    """The hosts that want each entry. Those that already run a match come first, the newest first.

    Among the rest the oldest point release comes first, since what it builds runs on the later ones.
    """
    groups: dict[tuple[Path, RuntimeKey], list[Wish]] = {}
    for wish in wishes:
        if wish.key:
            groups.setdefault((wish.path, wish.key), []).append(wish)
    for group in groups.values():
        group.sort(key=lambda wish: platform.release_order(wish.platform))
        group.sort(key=lambda wish: sort_key(wish.active or "0.0"), reverse=True)
    return groups
