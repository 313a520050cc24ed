"""The surveyed fleet as a whole: who is exposed, who runs which service, and who differs from the lock. Pure."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._core import order, platform
from ...module_utils._core.errors import BeamError
from ...module_utils._core.home import SYSTEM_HOME
from ...module_utils._core.store import Release
from ...module_utils._core.tree import COPY
from ...module_utils._core.versions import Wanted
from ...module_utils._otp.methods.registry import PACKAGE
from .._audit.fixes import Case, Fix, cases, fix_of
from .._audit.inventory import Node, ServiceState
from .._audit.report import Audit, AuditedHost
from .._lockfile.entries import Lock, LockedRuntime, RuntimeKey
from .._role.spec import InstallSpec
from . import services
from .plan import Cluster, HostFacts, Service, ruled_out


class Drift(enum.Enum):
    """How a host and its lock file differ."""

    LOCK_IS_BEHIND = enum.auto()  # A new host would get an older runtime than this one has, or none.
    LOCK_IS_EXCLUDED = enum.auto()  # A new host would be refused, since otp_exclude rules the entry out.
    HOST_IS_BEHIND = enum.auto()

    @property
    def moves_the_lock(self) -> bool:
        return self is not Drift.HOST_IS_BEHIND


def release_of(runtime: Fix | LockedRuntime) -> Release:
    is_package = isinstance(runtime, Fix) or runtime.method == PACKAGE
    return Release(runtime.version, runtime.revision if is_package else None)


def age(runtime: Fix | LockedRuntime) -> t.Any:
    """Return a key that sorts runtimes, the oldest first."""
    return release_of(runtime).age


def is_older(one: Fix | LockedRuntime, other: Fix | LockedRuntime) -> bool:
    return release_of(one).is_older_than(release_of(other))


@dataclass(frozen=True)
class Host:
    facts: HostFacts
    audited: AuditedHost
    lock: Lock | None  # as this host sees it

    @property
    def name(self) -> str:
        return self.facts.name

    @functools.cached_property
    def cases(self) -> list[Case]:
        settings = self.facts.settings
        return [] if self.audited.problems else cases(self.audited, settings.relinks, settings.has_restart)

    @functools.cached_property
    def case(self) -> Case | None:
        """What this run can fix: the host's own home, or with otp_rollout_adopt a failing service outside it."""
        adoptable = [case for case in self.cases if case.is_foreign and case.runtimes[0].fails and case.has_vms]
        own = [case for case in self.cases if not case.is_foreign and not case.other_home]
        return next(iter([*(adoptable if self.facts.settings.adopts else []), *own]), None)

    @functools.cached_property
    def service(self) -> Service | None:
        if self.audited.problems:
            return None
        reachable = [self.case] if self.case else self.cases
        runtimes = [one for case in reachable for one in case.runtimes]
        failing = [vm for one in runtimes if one.fails or self.excludes(one.version) for vm in one.runtime.vms]
        return services.service_of(self.facts, [one.runtime for one in runtimes], failing or self.vms_to_refresh)

    @property
    def is_exposed(self) -> bool:
        return bool(self.case and any(one.fails for one in self.case.runtimes))

    def excludes(self, version: str) -> bool:
        return version in self.facts.found.policy.exclude

    @functools.cached_property
    def excluded_in_use(self) -> list[str]:
        """The versions in its own home that it runs or has active, although otp_exclude rules them out."""
        return list(filter(self.excludes, self.case.versions)) if self.case and not self.case.is_foreign else []

    @property
    def needs_fix(self) -> bool:
        return self.is_exposed or bool(self.excluded_in_use) or self.must_relink

    @property
    def must_relink(self) -> bool:
        """Whether a deploy has left its release unable to boot, and this run may mend that."""
        return self.facts.settings.relinks and bool(self.facts.found.unbootable)

    @property
    def relinks(self) -> bool:
        """Whether a new runtime would reach its service through a relink."""
        return self.must_relink or bool(self.case and self.case.relinks and self.case.has_releases)

    @functools.cached_property
    def vms_to_refresh(self) -> list[Node]:
        """With otp_rollout_refresh, the VMs of its own home that a restart would give other files."""
        if not self.facts.settings.refreshes or not self.case or self.case.is_foreign or not self.facts.found.active:
            return []
        own = [one.runtime for one in self.case.runtimes if one.runtime.home]  # A release's own ERTS is not refreshed.
        return [vm for runtime in own for vm in runtime.lasting_vms if vm.restart_needed and not vm.session]

    @functools.cached_property
    def active(self) -> Fix | None:
        """Its active runtime, if that can be locked and shared.

        The copy that an adoption keeps as its way back cannot. Nor can a runtime that a release has gone back from,
        which stays active on a host that had none before.
        """
        found, tree = self.facts.found, self.facts.found.active
        if not tree or tree.method == COPY or release_of(fix_of(tree)) in found.rolled_back:
            return None
        return fix_of(tree)

    @functools.cached_property
    def request(self) -> Wanted | None:
        """The version or range that it is to run. If its variables do not say, its entry in the lock may."""
        if self.facts.request.removes:
            return None
        if self.facts.request.version_chosen:
            return self.facts.request.version
        found, tree = self.facts.found, self.facts.found.active
        if not self.lock or not tree:
            return None
        entries, digests = self.lock.runtimes.items(), {one.digest for one in found.trees}
        keys = [key for key, entry in entries if entry.digest == tree.digest]
        if not keys and found.from_lock:  # The file has lost that entry, and may name the runtime before it again.
            earlier = [
                (key, entry) for key, entry in entries if entry.digest in digests and is_older(entry, fix_of(tree))
            ]
            keys = [key for key, entry in earlier if order.major(entry.version) == order.major(tree.version)]
        return max((Wanted.parse(key.request) for key in keys), key=lambda one: not one.exact, default=None)

    @functools.cached_property
    def entry(self) -> LockedRuntime | None:
        """The entry from which the role would install it. If its variables name no build options, its tree's count."""
        if not self.lock or not self.request:
            return None
        spec, model = self.facts.request, self.case and self.case.model
        if model and model.options and not spec.recipe:
            with contextlib.suppress(BeamError):  # Its group's refusal says why.
                spec = self.spec_in_use
        key = RuntimeKey(str(self.request), spec.lock_options, platform.label(self.facts.platform))
        return self.lock.runtimes.get(key)

    @functools.cached_property
    def drift(self) -> Drift | None:
        tree, entry = self.facts.found.active, self.entry
        if self.lock is None or not tree or not self.request or self.audited.problems or self.audited.unfinished_turn:
            return None
        if self.excludes(tree.version):  # It needs a fix, and the lock must not follow it.
            return None
        if entry and self.excludes(entry.version):
            return Drift.LOCK_IS_EXCLUDED if self.active and self.request.accepts(tree.version) else None
        if entry and is_older(fix_of(tree), entry):
            return Drift.HOST_IS_BEHIND
        if not self.active or (entry and not is_older(entry, self.active)):
            return None
        if not entry and not self.request.accepts(tree.version):  # The role says so itself, and installs nothing.
            return None
        try:
            own = self.lock.runtimes.get(self.key_for(self.active))
        except BeamError:  # No later version of it can be built, so patch never locks one.
            return Drift.LOCK_IS_BEHIND if entry else None
        return Drift.LOCK_IS_BEHIND if not own or is_older(own, self.active) else None

    @functools.cached_property
    def spec_in_use(self) -> InstallSpec:
        """Its spec with the build options and patches that are in use. It raises if those cannot carry over."""
        spec, model = self.facts.request, self.case and self.case.model
        if self.facts.found.home == SYSTEM_HOME and not spec.home:  # The survey finds it there even without root.
            spec = dataclasses.replace(spec, home=SYSTEM_HOME)
        return spec.built_like(model.version, model.options, model.patch_texts) if model else spec

    def spec_for(self, fix: Fix) -> InstallSpec:
        """Return the spec that obtains the fix from its origin, with the build options and patches that are in use."""
        spec, model = self.spec_in_use, self.case and self.case.model
        # A checksum or a fixed address in the variables is for the version that they pin, or else for the one in use.
        described = (spec.version_chosen and spec.version.exact) or (model and model.version) or ""
        return spec.for_fix(fix.version, fix.revision, described)

    def key_for(self, fix: Fix) -> RuntimeKey:
        """Return the key under which the fix is locked: the host's request if that takes it in, or else its version."""
        request = self.request if self.request and self.request.accepts(fix.version) else fix.version
        return RuntimeKey(str(request), self.spec_for(fix).lock_options, platform.label(self.facts.platform))


@dataclass(frozen=True)
class Fleet:
    facts: t.Mapping[str, HostFacts]
    audit: Audit
    locks: t.Mapping[Path, Lock] = field(default_factory=dict)
    # The inventory groups of each host that the playbook's pattern or a host's peers name, and --limit leaves out.
    outside: t.Mapping[str, frozenset[str]] = field(default_factory=dict)
    backports: t.Mapping[str, frozenset[str]] = field(default_factory=dict)  # of each locked package, by its digest

    def with_dead(self, units: t.Mapping[str, str]) -> Fleet:
        """Return the fleet in which each of these hosts is known to have this unit, which has died."""
        facts = dict(self.facts)
        for name, unit in units.items():
            found = dataclasses.replace(facts[name].found, service_unit=unit, service_state=ServiceState.DOWN)
            facts[name] = dataclasses.replace(facts[name], found=found)
        return dataclasses.replace(self, facts=facts) if units else self

    @functools.cached_property
    def hosts(self) -> dict[str, Host]:
        views: dict[object, Lock] = {}

        def lock_of(facts: HostFacts) -> Lock | None:
            if not facts.lock_path or not facts.found.platform:
                return None
            key = (facts.lock_path, *facts.platform.values())
            if key not in views:
                views[key] = self.locks[facts.lock_path].seen_from(facts.platform)
            return views[key]

        return {one.name: Host(self.facts[one.name], one, lock_of(self.facts[one.name])) for one in self.audit.hosts}

    @functools.cached_property
    def clusters(self) -> dict[str, Cluster]:
        """The cluster of each host that has a service."""
        unread = {name: host.facts for name, host in self.hosts.items() if host.audited.problems}
        return services.clusters_of(
            [(host.facts, host.service) for host in self.hosts.values() if host.service],
            {**self.outside, **{name: facts.groups for name, facts in unread.items()}},
            {name for name, facts in unread.items() if facts.found.unreachable},
        )

    @functools.cached_property
    def refused(self) -> dict[str, dict[Release, str]]:
        """For each host, the releases that were rolled back on it or on its cluster, each with a host that did so."""
        by_cluster: dict[object, dict[Release, str]] = {}
        found = {}
        for name, host in self.hosts.items():
            found[name] = by_cluster.setdefault(self.clusters[name].name if name in self.clusters else (name,), {})
            found[name].update(dict.fromkeys(ruled_out(host.facts.found.rolled_back) - found[name].keys(), name))
        return found
