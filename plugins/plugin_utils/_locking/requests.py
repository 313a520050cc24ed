"""What each host's variables ask a lock file for."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core import platform
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._host.change import Result
from .._audit.cases import fix_of
from .._audit.fixes import Fix
from .._fleet import survey
from .._fleet.facts import HostFacts
from .._fleet.fleet import age
from .._lockfile import file
from .._lockfile.entries import Lock, RuntimeKey
from .._remote import Remote, Variables
from .._role import inputs
from .._role.spec import InstallSpec


@dataclass(frozen=True)
class LockRequest:
    host: str
    spec: InstallSpec
    path: Path  # of its lock file
    key: RuntimeKey
    platform: Platform
    active: Fix | None  # its active runtime, if that meets the request

    @classmethod
    def of(cls, facts: HostFacts) -> LockRequest:
        spec, tree = facts.request, facts.found.active
        active = fix_of(tree) if tree and spec.version.accepts(tree.version) else None
        return cls(facts.name, spec, lock_path(spec), facts.lock_key, facts.platform, active)

    def served_by(self, lock: Lock) -> RuntimeKey | None:
        """Return the key of the entry that the host gets from this lock, if there is one."""
        return lock.serving(self.key, self.platform)


def read_host(remote: Remote, _args: Variables) -> Result:
    lock_path(inputs.from_variables(remote))
    survey.read_host(remote, for_patch=False)
    return {}


def lock_path(spec: InstallSpec) -> Path:
    if not spec.lock_file:
        remedy = "Set it to a path on the controller, such as otp.lock, best in the inventory."
        raise BeamError(Code.INVALID_INPUT, "otp_lock_file is not set.", remedy)
    return file.path_of(spec.lock_file)


def by_entry(hosts: t.Iterable[HostFacts]) -> dict[tuple[Path, RuntimeKey], list[LockRequest]]:
    """Return the hosts that want each entry. Those that already run a match come first, the newest first.

    Among the rest the oldest point release comes first, since what it builds runs on the later ones.
    """
    groups: dict[tuple[Path, RuntimeKey], list[LockRequest]] = {}
    for request in (LockRequest.of(facts) for facts in hosts if not facts.request.removes):
        groups.setdefault((request.path, request.key), []).append(request)
    for group in groups.values():
        group.sort(key=lambda request: platform.release_order(request.platform))
        group.sort(key=lambda request: age(request.active or Fix("0")), reverse=True)
    return groups
