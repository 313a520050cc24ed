"""The plan of `patch`: one pure function of the surveyed fleet and of what its hosts have answered."""

from __future__ import annotations

import dataclasses
import typing as t
from dataclasses import dataclass, field

from ...module_utils._core import platform, rules
from ...module_utils._core.errors import Code
from ...module_utils._otp.methods.registry import PACKAGE
from ...module_utils._otp.model.reports import Health
from .._audit.facts import worst_first
from .._audit.fixes import Case, Fix, fix_of
from .._audit.inventory import Managed
from .._role.fleet import Why
from .._role.spec import InstallSpec
from .._terminal import listed
from . import groups, lock_changes
from .fleet import Drift, Fleet, Host, release_of
from .groups import Choice, Group, Offers
from .plan import Action, Cluster, FleetPlan, HostFacts, HostPlan, Kind, Outcome, Runtime, Service
from .progress import held_back, held_for_lost
from .waves import waves


@dataclass(frozen=True)
class Question:
    """What the plan needs to know of one host, beyond the survey."""

    service: Service | None = None  # whether a rollout could upgrade it, and whether it is healthy
    has_peers: bool = False
    group: str | None = None  # The hosts of a group are asked in turn, until one can obtain a fix.
    tiers: t.Sequence[t.Sequence[Fix]] = ()
    known: t.Mapping[Fix, str | Why] = field(default_factory=dict)
    specs: t.Mapping[Fix, InstallSpec] = field(default_factory=dict)  # for the fixes that are not known
    case: Case | None = None  # what is in use, if a package could fix it
    units: t.Sequence[str] = ()  # For a host with no service in sight: has one of these died there?


@dataclass(frozen=True)
class Answer:
    health: Health | None = None
    refusal: Outcome | None = None
    offers: Offers | None = None
    crashed: str | None = None  # the unit


def questions(fleet: Fleet) -> dict[str, Question]:
    """Return a question for each host that may have to change or to obtain a runtime. A quiet night has none."""
    found = {}
    for group in groups.groups_of(fleet):
        tiers = [] if group.refusal else group.tiers()[0]
        known = {fix: method for tier in tiers for fix in tier if (method := group.method_of(fix))}
        best = next((tier[0] for tier in tiers if tier), group.partial_fix)
        asks = group.needs_fix and not (group.refusal or group.is_frozen or best in known)
        for host, case in zip(group.hosts, group.cases):
            may_move = host.needs_fix or (host.lock is not None and (asks or bool(best and group.moves(host, best))))
            question = _about_service(fleet, host) if may_move and not group.refusal else Question()
            if asks and may_move:
                specs = {fix: host.spec_for(fix) for tier in tiers for fix in tier if fix not in known}
                package = case if PACKAGE in host.facts.request.methods else None
                question = Question(
                    question.service, question.has_peers, group.first.name, tiers, known, specs, package
                )
            if may_move or host.lock is not None:
                found[host.name] = question
    for name, host in fleet.hosts.items():
        if _may_refresh(fleet, host) and not found.get(name, Question()).service:
            about = _about_service(fleet, host)
            found[name] = dataclasses.replace(found.get(name, about), service=about.service, has_peers=about.has_peers)
    # A dead member has no VM. Unless its variables or an earlier rollout name its unit, only the others can.
    units = sorted({unit for one in found.values() if one.service for unit in one.service.units})
    for name, host in fleet.hosts.items() if units else ():
        if (host.facts.found.runtimes or host.facts.settings.relinks) and not (host.service or host.audited.problems):
            found[name] = dataclasses.replace(found.get(name, Question()), units=units)
    return found


def plan(fleet: Fleet, answers: t.Mapping[str, Answer]) -> FleetPlan:
    fleet = fleet.with_dead({name: answer.crashed for name, answer in answers.items() if answer.crashed})
    offers = {name: answer.offers for name, answer in answers.items() if answer.offers}
    hosts = {name: _bystander(fleet, host, answers.get(name)) for name, host in fleet.hosts.items()}
    choices = [(group, group.choice(offers)) for group in groups.groups_of(fleet)]
    for group, choice in choices:
        _plan_group(group, choice, hosts, answers)
    hold = _failed_refresh(fleet)
    for name, host in fleet.hosts.items():
        if _may_refresh(fleet, host):
            hosts[name] = _refresher(host, hosts[name], answers.get(name, Answer()).refusal or hold)
    _count_the_lost(hosts)
    _hold_back_clusters(fleet, hosts)
    for group, _choice in choices:
        _require_proof(group, hosts)
    changes = lock_changes.planned(choices, {name for name, host in hosts.items() if host.moves})
    # A service that is up on a runtime has proved it.
    serving = [host for host in fleet.hosts.values() if hosts[host.name].health is Health.UP and not host.needs_fix]
    proved = frozenset(_runtime(host, host.active) for host in serving if host.active and _runs_only_active(host))
    return FleetPlan(hosts, waves(list(hosts.values()), proved), changes, proved)


def _about_service(fleet: Fleet, host: Host) -> Question:
    return Question(host.service, bool(host.service and fleet.clusters[host.name].has_peers))


def _plan_group(
    group: Group, choice: Choice | Outcome, hosts: dict[str, HostPlan], answers: t.Mapping[str, Answer]
) -> None:
    """Give the fix to the hosts that must move. With no fix, a frozen run still gives them what the lock has."""
    for host in group.hosts:
        answer, planned = answers.get(host.name, Answer()), hosts[host.name]
        if isinstance(choice, Choice):
            hosts[host.name] = (
                _mover(group, host, planned, choice, answer) if group.moves(host, choice.fix) else planned
            )
            continue
        if (fix := group.partial_fix) and group.moves(host, fix) and group.lacks(host, fix):
            planned = _mover(group, host, planned, Choice(fix, groups.LOCKED), answer)
        if host.needs_fix and not planned.blocked:
            is_lost = answer.refusal and answer.refusal.kind is Kind.UNREACHABLE
            planned = dataclasses.replace(planned, blocked=answer.refusal if is_lost else choice)
        hosts[host.name] = planned


def _may_refresh(fleet: Fleet, host: Host) -> bool:
    """A restart also moves VMs of an earlier runtime to the active one, so that must not have been ruled out."""
    if not host.vms_to_refresh or not host.service or host.audited.unfinished_turn:
        return False
    active = fix_of(t.cast(Managed, host.facts.found.active))
    is_ruled_out = host.excludes(active.version) or release_of(active) in fleet.refused[host.name]
    is_unlocked = host.facts.is_frozen and host.drift is Drift.LOCK_IS_BEHIND
    return _runs_only_active(host) or not (is_ruled_out or is_unlocked)


def _failed_refresh(fleet: Fleet) -> Outcome | None:
    """A refresh has no way back. If each night tried another cluster, bad files would cost each one a member."""
    for name, host in fleet.hosts.items():
        if host.audited.unfinished_turn and (turn := host.facts.earlier_turn) and turn.code is Code.REFRESH_FAILED:
            return Outcome(Kind.HELD_BACK, f"{name} has not come back from a restart for replaced files.", None, name)
    return None


def _refresher(host: Host, planned: HostPlan, refusal: Outcome | None) -> HostPlan:
    """Give a turn to a host that gets no new runtime. It need not wait for a fix that OTP does not have yet."""
    lacks_only_a_fix = not planned.blocked or planned.blocked.kind in (Kind.NO_FIX, Kind.NOT_LOCKED)
    if planned.action is not Action.NONE or planned.health is Health.STOPPED or not lacks_only_a_fix:
        return planned
    if refusal:
        return dataclasses.replace(planned, blocked=refusal)
    runtime = _runtime(host, fix_of(t.cast(Managed, host.facts.found.active)))._replace(is_reloaded=True)
    why = "files that have been replaced since its VMs started"
    return dataclasses.replace(planned, action=Action.ROLL, runtime=runtime, why=why)


def _bystander(fleet: Fleet, host: Host, answer: Answer | None) -> HostPlan:
    service, blocked = host.service, None
    if service and answer and answer.health:
        service = service._replace(health=answer.health)
    if turn := host.audited.unfinished_turn:
        earlier = host.facts.earlier_turn
        blocked = earlier if earlier and earlier.code else Outcome(Kind.FAILED, turn.advice, Code.HALF_DONE)
    return HostPlan(host.name, service=service, cluster=fleet.clusters.get(host.name), blocked=blocked)


def _mover(group: Group, host: Host, base: HostPlan, choice: Choice, answer: Answer) -> HostPlan:
    fix, facts = choice.fix, host.facts
    planned = dataclasses.replace(base, runtime=_runtime(host, fix), method=choice.method, why=_why(host))
    if other := group.fleet.refused[host.name].get(release_of(fix)):
        blocked: Outcome | None = groups.no_fix(groups.rolled_back(fix, other))
    elif _lacks_its_lock(facts):
        blocked = Outcome.of(rules.without_its_lock(str(host.active)))
    else:
        blocked = answer.refusal
    if blocked:
        return dataclasses.replace(planned, blocked=blocked)
    install = host.spec_for(fix)
    if fix in group.locked:
        install = install.locked_to(group.locked[fix])
    action = Action.SWITCH if base.health is Health.STOPPED else Action.ROLL
    return dataclasses.replace(planned, action=action, install=install)


def _lacks_its_lock(facts: HostFacts) -> bool:
    return facts.found.from_lock and not facts.request.lock_chosen


def _runtime(host: Host, fix: Fix) -> Runtime:
    recipe = host.case.recipe if host.case else {}
    return Runtime(fix.version, fix.revision, f"{platform.label(host.facts.platform)} {recipe}")


def _runs_only_active(host: Host) -> bool:
    return bool(host.case and all(one.runtime.active for one in host.case.runtimes if one.runtime.vms))


def _why(host: Host) -> str:
    """Name the advisories that fail the host, the worst first, or else what other reason it has to move."""
    failing, limit = [one for one in t.cast("Case", host.case).runtimes if one.fails], host.facts.found.policy.fail_on
    found = {one.id: one for runtime in failing for one in runtime.open}
    if worst := [one for one in worst_first(found.values()) if one.score is None or one.score >= (limit or 0)]:
        return listed([f"{one.id} ({one.score or 'no score'})" for one in worst], 3)
    if failing:
        return "a runtime that the data does not cover"
    if host.must_relink:
        return "a deploy that has undone its relink"
    return f"OTP {host.excluded_in_use[0]} is in otp_exclude" if host.excluded_in_use else "its lock entry"


def _count_the_lost(hosts: dict[str, HostPlan]) -> None:
    """Add the members that have stopped answering since the survey to those that did not answer it."""
    clusters: dict[str, Cluster] = {}
    for host in filter(_is_lost, hosts.values()):
        if host.cluster:
            cluster = clusters.get(host.cluster.name, host.cluster)
            clusters[cluster.name] = cluster._replace(unreachable=(*cluster.unreachable, host.name))
    for host in hosts.values():
        if host.cluster and host.cluster.name in clusters:
            hosts[host.name] = dataclasses.replace(host, cluster=clusters[host.cluster.name])


def _hold_back_clusters(fleet: Fleet, hosts: dict[str, HostPlan]) -> None:
    """Take the turns away from the live members of each cluster in which another member is, or may be, down."""
    holds: dict[str, Outcome] = {}
    for host in hosts.values():
        if not host.cluster:
            continue
        name, lost = host.cluster.name, host.cluster.unreachable
        if fleet.hosts[host.name].audited.unfinished_turn:
            holds.setdefault(name, held_back(host.name, "has not finished its turn in an earlier rollout"))
        elif host.health in (Health.DOWN, Health.UNHEALTHY) and host.action is not Action.ROLL:
            holds.setdefault(name, held_back(host.name, "is down" if host.health is Health.DOWN else "is not healthy"))
        elif host.blocked and host.blocked.kind is Kind.FAILED:
            holds.setdefault(name, held_back(host.name, "was refused"))
        elif len(lost) > host.cluster.max_unreachable:
            holds.setdefault(name, held_for_lost(lost[-1]))
    for host in hosts.values():
        is_live = host.action is not Action.NONE and host.health is not Health.DOWN
        if is_live and host.cluster and host.cluster.name in holds:
            hosts[host.name] = dataclasses.replace(host, action=Action.NONE, blocked=holds[host.cluster.name])
        elif _is_lost(host) and host.service:  # Its cluster can do without it, so nobody waits for it.
            hosts[host.name] = dataclasses.replace(host, service=host.service._replace(health=Health.STOPPED))


def _is_lost(host: HostPlan) -> bool:
    return bool(host.blocked and host.blocked.kind is Kind.UNREACHABLE)


def _require_proof(group: Group, hosts: dict[str, HostPlan]) -> None:
    """If a host with no service kept a fix on which the services fail, their lock entry could not be restored."""
    plans = [hosts[host.name] for host in group.hosts]
    if group.first.lock is not None and any(
        one.runtime and not one.refreshes and one.health is not Health.STOPPED for one in plans
    ):
        hosts.update(
            {one.name: dataclasses.replace(one, needs_proof=True) for one in plans if one.action is Action.SWITCH}
        )
