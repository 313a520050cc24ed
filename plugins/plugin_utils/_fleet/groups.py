"""Hosts that get the same fix, and the choice of that fix. Pure."""

from __future__ import annotations

import functools
import typing as t
from dataclasses import dataclass, field

from ...module_utils._core import order, platform
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.tree import COPY
from ...module_utils._core.versions import Excluded
from ...module_utils._otp.methods.registry import CACHE, PACKAGE, SOURCE
from .._audit import fixes
from .._audit.fixes import Case, Fix
from .._lockfile.entries import Lock, LockedRuntime
from .._role.fleet import Why
from .fleet import Drift, Fleet, Host, age, is_older, release_of
from .plan import Kind, Outcome

INSTALLED, LOCKED, SHARED = "the store", "the lock", "another host"
Methods = t.Mapping[Fix, t.Union[str, Why]]  # For each fix, the method that would give it, or why none would.


@dataclass(frozen=True)
class Offers:
    """What one host can obtain."""

    package: Fix | None = None  # the newest that its package sources have
    methods: Methods = field(default_factory=dict)
    trouble: str | None = None  # why it could not tell


class Choice(t.NamedTuple):
    fix: Fix
    method: str
    offered_by: str | None = None


def choose(tiers: t.Iterable[t.Sequence[Fix]], method_of: t.Callable[[Fix], str | Why | None]) -> Fix | None:
    """Return the best fix that can be obtained, from the first tier that has one. It asks no more than it must."""

    def compiles(fix: Fix) -> bool | None:
        method = method_of(fix)
        return method == SOURCE if isinstance(method, str) else None

    return next(filter(None, (fixes.choose(tier, compiles) for tier in tiers)), None)


def groups_of(fleet: Fleet) -> list[Group]:
    """Return the groups in which a host needs a fix or differs from its lock, those on the newest version first."""
    alike: dict[object, list[Host]] = {}
    for host in fleet.hosts.values():
        if host.case and not host.audited.unfinished_turn:
            alike.setdefault(_group_key(fleet, host, host.case), []).append(host)
    groups = [Group(fleet, hosts) for hosts in alike.values() if any(one.needs_fix or one.drift for one in hosts)]
    return sorted(groups, key=lambda group: order.parts(group.newest), reverse=True)


def _group_key(fleet: Fleet, host: Host, case: Case) -> object:
    facts, recipe = host.facts, repr(case.recipe)
    majors = tuple(dict.fromkeys(map(order.major, case.versions)))
    if facts.lock_path and host.request:  # A lock entry holds one fix, whatever its hosts run.
        return facts.lock_path, facts.lock_key._replace(request=str(host.request)), majors, recipe
    refused = frozenset(fleet.refused[host.name])
    return (
        facts.lock_path,
        facts.origins,
        host.request,
        facts.found.policy.for_otp(),
        refused,
        case.kind,
        majors,
        recipe,
    )


@dataclass(frozen=True)
class Group:
    fleet: Fleet
    hosts: t.Sequence[Host]

    @property
    def first(self) -> Host:
        return self.hosts[0]

    @functools.cached_property
    def cases(self) -> list[Case]:
        return [t.cast("Case", host.case) for host in self.hosts]

    @functools.cached_property
    def newest(self) -> str:
        return max((case.versions[-1] for case in self.cases), key=order.parts)

    @functools.cached_property
    def needs_fix(self) -> bool:
        return any(host.needs_fix for host in self.hosts)

    @functools.cached_property
    def is_frozen(self) -> bool:
        """Whether only what its lock names may be taken. One frozen host is enough, since they share an entry."""
        return any(host.facts.is_frozen for host in self.hosts)

    def excludes(self, version: str) -> bool:
        return any(version in excluded for excluded in self._excluded)

    @functools.cached_property
    def _excluded(self) -> set[Excluded]:
        return {host.facts.found.policy.exclude for host in self.hosts}

    @functools.cached_property
    def refusal(self) -> BeamError | None:
        """Why no fix can be chosen, whatever is offered."""
        versions = self.cases[0].versions
        if len(set(map(order.major, versions))) > 1:
            cause = f"It has OTP {' and '.join(versions)} in use, of different majors."
            return BeamError(Code.UNSUPPORTED, cause, "Finish that upgrade with erlmcp.beam.rollout, or go back.")
        try:
            for host in self.hosts:
                _unused = host.spec_in_use  # It raises if the build options cannot carry over.
        except BeamError as error:
            return error
        return None

    @functools.cached_property
    def entry(self) -> LockedRuntime | None:
        """The hosts' own entry, unless it is excluded, or is for other build options than they run."""
        case, asked, entry = self.cases[0], self.first.facts.request.recipe, self.first.entry
        has_other_options = case.model and asked and asked != case.recipe
        return None if not entry or has_other_options or self.excludes(entry.version) else entry

    @functools.cached_property
    def locked(self) -> dict[Fix, LockedRuntime]:
        """The lock's runtimes for this platform and these options, the hosts' own first."""
        host = self.first
        if not host.lock:
            return {}
        options = host.spec_for(Fix(f"{self.newest}.1")).lock_options  # A later version has none of the checksums.
        others = [entry for key, entry in host.lock.runtimes.items() if key.options == options]
        found: dict[Fix, LockedRuntime] = {}
        for entry in filter(None, [self.entry, *others]):
            fix = Fix(*release_of(entry), self.fleet.backports.get(entry.digest, frozenset()))
            # A frozen run takes no entry that is meant for other hosts, such as a staging group in the same file.
            if not self.is_frozen or entry in (self.entry, self._own_entry_for(fix)) or not host.request:
                found.setdefault(fix, entry)
        return found

    def _own_entry_for(self, fix: Fix) -> LockedRuntime | None:
        """Return the entry in which these hosts have the fix locked, if their request's entry cannot hold it."""
        runtimes, key = t.cast(Lock, self.first.lock).runtimes, self.first.key_for(fix)
        entry = runtimes.get(key)
        if entry and order.major(entry.version) != order.major(fix.version):
            return runtimes.get(key._replace(request=fix.version))
        return entry

    @functools.cached_property
    def known(self) -> dict[Fix, str]:
        """The fixes about which no host needs to be asked, with where each comes from."""
        actives = sorted({host.active for host in self.hosts if host.active}, key=age, reverse=True)
        return {
            **dict.fromkeys([*self.locked, *([] if self.is_frozen else actives)], INSTALLED),
            **dict.fromkeys(self.locked, LOCKED),
        }

    @functools.cached_property
    def run_elsewhere(self) -> list[Fix]:
        """What other hosts run on the same platform with the same options. No list of releases may have it yet."""
        label, recipe = platform.label(self.first.facts.platform), self.cases[0].recipe
        alike = (host for host in self.fleet.hosts.values() if host.case and host.case.recipe == recipe)
        found = {host.active for host in alike if host.active and platform.label(host.facts.platform) == label}
        return sorted(found, key=age, reverse=True)

    def holders(self, fix: Fix) -> list[Host]:
        """Return the hosts that have the fix installed, whether or not it is active."""
        recipe = self.cases[0].recipe if self.cases[0].model else self.first.facts.request.recipe
        return [
            host
            for host in self.hosts
            for tree in host.facts.found.trees
            if (tree.version, tree.options or {}) == (fix.version, recipe)
            and fix.revision in (None, tree.revision)
            and tree.method != COPY
        ]

    def method_of(self, fix: Fix) -> str | Why | None:
        """Return where the fix comes from, or None if a host must be asked."""
        if fix in self.known:
            return self.known[fix]
        if self.is_frozen:
            return Why(Code.NOT_LOCKED, "The lock lacks it.")
        holders = {host.name for host in self.holders(fix)}
        is_shared = self.first.lock is not None or CACHE in self.first.facts.request.methods
        return INSTALLED if holders and (is_shared or len(holders) == len(self.hosts)) else None

    def tiers(self, package: Fix | None = None) -> tuple[list[list[Fix]], str]:
        """Return the fixes that every host's audit passes, in order of preference, and why there is none."""
        request, entry = self.first.request, self.entry
        pinned = [Fix(request.exact)] if request and request.exact else []
        rebuilt = [fix for case in self.cases for fix in case.rebuilt]
        at_hand = [*self.known, *(pinned + rebuilt + self.run_elsewhere if self.needs_fix else [])]
        situations = {case.situation for case in self.cases}
        assessors = {host.facts.found.policy: self.fleet.audit.assessor(host.audited) for host in self.hosts}
        answers = [fixes.candidates(assessor, situations, at_hand, package) for assessor in assessors.values()]
        passing = [fix for fix in answers[0].fixes if all(fix in other.fixes for other in answers[1:])]
        passing = [fix for fix in passing if not any(host.active and is_older(fix, host.active) for host in self.hosts)]
        if not self.needs_fix:  # Nothing new is called for. The hosts and the lock only have to agree.
            passing = [fix for fix in passing if fix in self.known]
        if entry and order.major(entry.version) == order.major(self.newest):
            is_bad = self.needs_fix and self.rolled_back_on(next(iter(self.locked)))
            passing = [fix for fix in passing if is_bad or not is_older(fix, entry)]
        usable = [fix for fix in passing if not self.rolled_back_on(fix)]
        within = [fix for fix in usable if not request or request.accepts(fix.version)]
        # If only some clusters have refused what the lock names, the others still get it.
        last_resort = [fix for fix in passing if self.locked.get(fix) == entry and entry and self._is_kept(fix)]
        tiers = [within, [fix for fix in usable if fix not in within], last_resort]
        return tiers, "" if any(tiers) else self._why_none(passing, [one.why_none for one in answers])

    @functools.cached_property
    def partial_fix(self) -> Fix | None:
        """For a frozen run, the newest locked release that is later and no worse, although it fails the audit.

        A second advisory may come after a fix was merged. That must not leave the first one open.
        """
        if not self.is_frozen or self.refusal or not any(host.is_exposed for host in self.hosts):
            return None
        views = {(self.fleet.audit.assessor(case.host), case.situation) for case in self.cases}
        later = (
            fix
            for fix in self.locked
            if not any(host.active and is_older(fix, host.active) for host in self.hosts)
            and any(self.lacks(host, fix) for host in self.hosts)
            and not self.rolled_back_on(fix)
            and all(fixes.is_no_worse(assessor, situation, fix) for assessor, situation in views)
        )
        return max(later, key=age, default=None)

    @staticmethod
    def lacks(host: Host, fix: Fix) -> bool:
        """Tell whether the host has something older than the fix active or running."""
        versions = t.cast("Case", host.case).versions
        return not host.active or is_older(host.active, fix) or order.parts(versions[0]) < order.parts(fix.version)

    def rolled_back_on(self, fix: Fix) -> str | None:
        """Return a host on which the fix was rolled back, in the cluster of one of these hosts."""
        return next(filter(None, (self.fleet.refused[host.name].get(release_of(fix)) for host in self.hosts)), None)

    def choice(self, offers: t.Mapping[str, Offers]) -> Choice | Outcome:
        """Return the fix, from what the hosts that were asked can obtain, or else why there is none."""
        if self.refusal:
            return no_fix(self.refusal.message)
        answers = {host.name: offers[host.name] for host in self.hosts if host.name in offers} or {"": Offers()}
        reasons, tiers_with = [], functools.cache(self.tiers)
        for name, answer in answers.items():
            tiers, why_none = tiers_with(answer.package)

            def method_of(fix: Fix, answer: Offers = answer) -> str | Why | None:
                return self.method_of(fix) or (PACKAGE if fix == answer.package else answer.methods.get(fix))

            if fix := choose(tiers, method_of):
                return Choice(fix, str(method_of(fix)), name)
            best = next((tier[0] for tier in tiers if tier), None)
            if best and self.is_frozen:
                return self._not_locked(best)
            why = method_of(best) if best else None
            detail = why.message if isinstance(why, Why) else answer.trouble or "No host has answered."
            unobtainable = f"OTP {best} would fix it, and neither that nor another fix can be obtained. {detail}"
            reasons.append(why_none or f"{unobtainable}{self._passed_over}")
        shared = self.run_elsewhere if CACHE in self.first.facts.request.methods and not self.is_frozen else []
        fix = choose(tiers_with(None)[0], lambda one: SHARED if one in shared else None)
        return Choice(fix, SHARED) if fix else no_fix(reasons[-1])

    def moves(self, host: Host, fix: Fix) -> bool:
        """Tell whether the host has to change. One that passes the audit follows only its lock entry."""
        if host.needs_fix:
            return True
        is_its_entry = host.lock is not None and host.request is not None and host.request.accepts(fix.version)
        return is_its_entry and (not host.active or is_older(host.active, fix))

    def _not_locked(self, fix: Fix) -> Outcome:
        facts, cause = self.first.facts, f"OTP {fix} would fix it"
        if facts.request.bundle:
            remedy = "Where there is a network, run erlmcp.beam.lock with otp_lock_security=true, then bundle again."
            return no_fix(f"{cause}, and the bundle lacks it.{self._passed_over} {remedy}")
        message = f"{cause}, but {facts.lock_path} is frozen and does not name it.{self._passed_over}"
        return Outcome(Kind.NOT_LOCKED, message, Code.NOT_LOCKED)

    @property
    def _passed_over(self) -> str:
        """A sentence about the newest later release that was rolled back, since a reader would expect that one."""
        refused = {one: other for host in self.hosts for one, other in self.fleet.refused[host.name].items()}
        major, newest = order.major(self.newest), order.parts(self.newest)
        later = [one for one in refused if order.major(one.version) == major and order.parts(one.version) > newest]
        last = max(later, key=lambda one: one.age, default=None)
        return f" OTP {last.version} was rolled back on {refused[last]}, so it is not tried again." if last else ""

    def _is_kept(self, fix: Fix) -> bool:
        return any(host.active and not is_older(host.active, fix) for host in self.hosts)

    def _why_none(self, passing: list[Fix], reasons: list[str]) -> str:
        if passing:
            return rolled_back(passing[0], self.rolled_back_on(passing[0]))
        if not self.needs_fix:
            return "" if any(host.drift is Drift.LOCK_IS_BEHIND for host in self.hosts) else "patch cannot take that."
        if excluded := [version for host in self.hosts for version in host.excluded_in_use]:
            return (
                f"otp_exclude rules out OTP {excluded[0]}, which is in use, and no later release can take its place. "
                "patch never goes back. To do that, run erlmcp.beam.lock if you have a lock file, and then "
                "erlmcp.beam.rollout with otp_allow_downgrade=true."
            )
        entry = self.entry
        locked = f"No release from OTP {entry and entry.version}, which the lock names, passes the audit of every host."
        return next(filter(None, reasons), locked if entry else "No release passes the audit of every host.")


def no_fix(why: str) -> Outcome:
    return Outcome(Kind.NO_FIX, why, Code.UNAVAILABLE)


def rolled_back(fix: Fix, host: str | None) -> str:
    return (
        f"OTP {fix} would do, but it was rolled back on {host}, so patch does not try it again. patch takes the next "
        f"fix when there is one. To try this one again, run erlmcp.beam.rollout with otp_version={fix.version}."
    )
