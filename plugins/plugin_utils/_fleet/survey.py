"""Reading each host and its variables, and putting the fleet together, for `patch`, `lock` and `bundle`."""

from __future__ import annotations

import dataclasses
import hashlib
import typing as t
from pathlib import Path

from ansible.errors import AnsibleError

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._otp.methods.registry import PACKAGE
from ...module_utils._otp.model.provenance import provenance_in
from ...module_utils._otp.model.reports import RelinkMode
from .._audit import survey
from .._audit.inventory import Surveyed
from .._audit.settings import AuditPolicy
from .._lockfile import file
from .._lockfile.entries import Lock
from .._play import awx, patterns
from .._play.config import load
from .._remote import Remote
from .._role import inputs, locking, outcome, sharing
from .._role.context import RoleContext
from .._role.spec import InstallSpec
from .fleet import Fleet
from .plan import HostFacts
from .rollout_config import RolloutConfig, known_peers


def read_host(remote: Remote, for_patch: bool = True) -> HostFacts:
    """Read the task's host with one module. One that cannot be read is recorded as that, and its task fails."""
    shared, name = remote.shared, remote.host
    facts = HostFacts(Surveyed(name), groups=frozenset(map(str, remote.task_vars["group_names"])) - {"ungrouped"})
    shared.save(name, facts)
    found = survey.read_host(remote, False, for_patch) if for_patch else survey.read(remote, AuditPolicy())[0]
    try:
        context = RoleContext.of(remote, spec=inputs.from_variables(remote))
        outcome.misspelt_variables(context)
        spec, config = context.spec, RolloutConfig.of(remote)
        if config.rollout_relink is RelinkMode.UNDO:
            cause = "otp_rollout_relink is undo, which only a rollout does."
            raise BeamError(Code.INVALID_INPUT, cause, "Run erlmcp.beam.rollout with it, or set it to true or false.")
        is_frozen = _is_frozen(remote, spec)
    except (BeamError, AnsibleError) as error:
        shared.save(name, dataclasses.replace(found, problems=[error.message]))
        raise
    lock = spec.bundle or spec.lock_file
    origins = repr([dataclasses.astuple(context.access), spec.methods, spec.image_repository, spec.builders])
    facts = HostFacts(
        found,
        spec,
        config.settings,
        facts.groups,
        file.path_of(lock) if lock else None,
        hashlib.sha256(origins.encode()).hexdigest(),
        is_frozen,
    )
    shared.save(name, facts)
    return facts


def _is_frozen(remote: Remote, spec: InstallSpec) -> bool:
    """An AWX job's lock is frozen by default, since a change would be thrown away with the job's files."""
    chosen = load({"otp_lock_frozen": {"type": "bool"}}, remote.variable)["lock_frozen"]
    if chosen and not spec.is_locked:
        cause = "otp_lock_frozen is true, and otp_lock_file is not set."
        raise BeamError(Code.INVALID_INPUT, cause, "Set otp_lock_file in the inventory, or in group_vars beside it.")
    return spec.is_locked and (awx.is_job(remote.variable) if chosen is None else bool(chosen))


def answered(remote: Remote) -> list[HostFacts]:
    """Return the facts of the hosts that have answered, in the inventory's order."""
    every = (remote.shared.read(HostFacts, name) for name in remote.all_hosts)
    return [facts for facts in every if facts and facts.found.platform]


def fleet(remote: Remote, needs_locks: bool = True) -> Fleet:
    """Return the fleet as it was last read, with the audit's verdicts and its lock files as they are now.

    Without `needs_locks`, a lock file that is not there counts as empty.
    """
    shared, audit = remote.shared, survey.assess(remote)
    facts = {
        host.name: dataclasses.replace(shared.read(HostFacts, host.name) or HostFacts(host.found), found=host.found)
        for host in audit.hosts
    }
    locks: dict[Path, Lock] = {}
    backports: dict[str, frozenset[str]] = {}
    for one in facts.values():
        if one.lock_path and one.lock_path not in locks:
            locks[one.lock_path] = (locking.lock_of(one.request) if needs_locks else file.read(one.lock_path)) or Lock()
            backports.update(_backports(RoleContext.of(remote, spec=one.request), locks[one.lock_path], facts.values()))
    return Fleet(facts, audit, locks, _outside(remote, facts), backports)


def _backports(context: RoleContext, lock: Lock, hosts: t.Iterable[HostFacts]) -> dict[str, frozenset[str]]:
    """Return the advisories that each locked package has fixed, from a host that has it or else from its artifact."""
    installed = {tree.digest: tree.backports for host in hosts for tree in host.found.trees}
    found = {}
    for entry in lock.runtimes.values():
        if entry.method == PACKAGE and entry.digest in installed:
            found[entry.digest] = frozenset(installed[entry.digest] or ())
        elif entry.method == PACKAGE and (artifact := sharing.locked_artifacts(context).find_sound(entry)):
            found[entry.digest] = frozenset(provenance_in(artifact.file()).backports or ())
    return found


def _outside(remote: Remote, facts: t.Mapping[str, HostFacts]) -> dict[str, frozenset[str]]:
    groups = remote.task_vars["groups"]
    peers = {peer for one in facts.values() for peer in one.settings.peers or ()}
    named = [*patterns.hosts_named(remote, remote.variable("target") or "all"), *known_peers(remote, sorted(peers))]
    outside: dict[str, set[str]] = {name: set() for name in named if name not in facts}
    for group, names in groups.items():
        for name in outside.keys() & set(names) if group not in ("all", "ungrouped") else ():
            outside[name].add(str(group))
    return {name: frozenset(theirs) for name, theirs in outside.items()}
