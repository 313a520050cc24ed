"""The one verdict of `patch` on each host, from which its exit status comes, and the last screen. Pure."""

from __future__ import annotations

import datetime
import typing as t
from pathlib import Path

from ...module_utils._core import behaviour_changes
from ...module_utils._core.errors import Code
from ...module_utils._otp.methods.registry import SOURCE
from ...module_utils._otp.model.reports import Health
from .._audit import advice, text
from .._audit.advice import Invocation, Remedy
from .._audit.fixes import Fix
from .._audit.report import AuditedHost
from .._terminal import columns, grouped, listed, printable
from .fleet import Drift, Fleet, Host, release_of
from .plan import Action, FleetPlan, HostPlan, Kind, Outcome
from .progress import Outage, Progress

_MOST_WAVES_SHOWN = 10
# For the worst that has happened, the next step. The braces stand for the hosts that are to blame.
_NEXT_STEPS = {
    Kind.UNREACHABLE: "Find out why {} could not be read, then run patch again.",
    Kind.UNHEALTHY: "Mend the service on {}, then run patch again.",
    Kind.ROLLED_BACK: "Read the service's log on {}. The service is back as it was.",
    Kind.FAILED: "Do what the line for {} says, then run patch again.",
    Kind.SUPERSEDED: "Let the other run finish.",
    Kind.NOT_REACHED: "Run patch again in the next window, for {}.",
    Kind.NOT_LOCKED: "Propose a fix for {} with the command above, merge it, then run patch again.",
    Kind.NO_FIX: "patch has no fix for {}. Read why above.",
}


class Verdict(t.NamedTuple):
    host: str
    before: str
    after: str
    result: str
    why: str = ""  # why the host fails the run, if it does
    outcome: Outcome | None = None  # It is set if the failure is the run's own, and not one that the audit explains.


def forecast(fleet: Fleet, plan: FleetPlan) -> list[Verdict]:
    """Return what the plan means for each host. A host fails if it would fail after a run that went as planned."""
    return [_forecast(host, plan.hosts[name]) for name, host in fleet.hosts.items()]


def verdicts(before: Fleet, plan: FleetPlan, progress: Progress, after: Fleet) -> list[Verdict]:
    return [
        _ended(host, plan.hosts[name], progress.outcomes.get(name), after.hosts[name])
        for name, host in before.hosts.items()
    ]


def _forecast(host: Host, planned: HostPlan) -> Verdict:
    if planned.action is Action.NONE or not host.case:
        return _as_found(host, host, planned.blocked)
    if planned.action is Action.SWITCH:
        action = "switch"
    else:
        units = host.case.units or sorted(planned.service.units if planned.service else ())
        verb = "refresh" if planned.refreshes else "adopt" if host.case.is_foreign else "roll out to"
        verb = "relink" if host.relinks and planned.moves else verb
        action = f"{verb} {', '.join(units) or 'its VMs'}"
    if planned.moves:
        action = f"{'compile' if planned.method == SOURCE else f'take from {planned.method}'}, {action}"
    stay = [one for one in host.audited.runtimes if one.fails and one not in host.case.runtimes]
    why = text.why_failed(host.audited) if stay or host.audited.stale else ""
    why = planned.blocked.message if planned.blocked else why
    result = f"{action}{'; still fails' if why else ''}"
    return Verdict(host.name, _in_use(host.audited), str(planned.runtime), result, why, planned.blocked)


def _ended(before: Host, planned: HostPlan, outcome: Outcome | None, after: Host) -> Verdict:
    if not outcome and planned.action is not Action.NONE:
        outcome = Outcome(Kind.NOT_REACHED, "The run ended before this host's turn.")
    if not outcome and not planned.blocked:
        outcome = before.facts.earlier_turn
    verdict = _as_found(before, after, outcome or planned.blocked)
    if outcome and before.facts.was_on:
        verdict = verdict._replace(before=before.facts.was_on)
    if not outcome or not outcome.is_success:
        return verdict
    if (lacks := planned.blocked) and not after.audited.problems:  # It has got all that there was, and needs more.
        verdict = verdict._replace(result=lacks.kind.value, why=lacks.message, outcome=lacks)
    elif verdict.outcome:
        return verdict
    if outcome.kind is Kind.UNCHANGED:
        return verdict
    moved = "adopted" if before.case and before.case.is_foreign else "rolled out"
    done = outcome.kind.value if outcome.kind in (Kind.SWITCHED, Kind.REFRESHED) else moved
    if set(after.facts.found.relinked) - set(before.facts.found.relinked):
        done = "relinked"
    return verdict._replace(result=f"{done}; still fails" if verdict.why else done)


def _as_found(before: Host, after: Host, outcome: Outcome | None) -> Verdict:
    audited = after.audited
    verdict = Verdict(after.name, _in_use(before.audited), _in_use(audited), "passes")
    if outcome and not outcome.is_success:
        return verdict._replace(result=outcome.kind.value, why=outcome.message, outcome=outcome)
    if audited.problems:
        result = "left behind: unreachable" if audited.found.unreachable else "not read"
        why = " ".join(audited.problems)
        return verdict._replace(result=result, why=why, outcome=Outcome(Kind.UNREACHABLE, why))
    if audited.fails_without_packages:
        return verdict._replace(result="down" if audited.found.is_down else "fails", why=text.why_failed(audited))
    if after.drift:
        why = _difference(after)
        is_to_propose = after.drift.moves_the_lock and after.facts.is_frozen and not after.facts.request.bundle
        outcome = Outcome(Kind.NOT_LOCKED if is_to_propose else Kind.FAILED, why)
        return verdict._replace(result="lock differs", why=why, outcome=outcome)
    if after.excluded_in_use:
        why = (
            f"It still has OTP {after.excluded_in_use[0]} in use, which otp_exclude rules out. Restart what runs that."
        )
        return verdict._replace(result="fails", why=why, outcome=Outcome(Kind.FAILED, why))
    if after.vms_to_refresh:
        labels = listed(list(dict.fromkeys(vm.label for vm in after.vms_to_refresh)))
        why = f"A restart is still needed for {labels}. For a VM with no unit, set otp_rollout_restart."
        return verdict._replace(result="restart needed", why=why, outcome=Outcome(Kind.FAILED, why))
    return verdict


def _difference(host: Host) -> str:
    active, entry = host.facts.found.active, host.entry
    names = f"names {Fix(entry.version, entry.revision)}" if entry else "has no entry for it"
    cause = f"It has OTP {host.active or (active and active.version)}, and {host.facts.lock_path} {names}."
    if host.drift is Drift.LOCK_IS_EXCLUDED:
        cause += " otp_exclude rules that out."
    if host.drift is Drift.HOST_IS_BEHIND:
        return f"{cause} Install that with site.yml or erlmcp.beam.rollout, or restore the file from version control."
    if host.facts.request.bundle:
        return f"{cause} Where there is a network, run erlmcp.beam.lock, and then erlmcp.beam.bundle."
    remedy = "The file is frozen." if host.facts.is_frozen else "Run erlmcp.beam.lock, or patch without --check."
    return f"{cause} A new host would not get the same. {remedy}"


def _in_use(host: AuditedHost) -> str:
    runtimes = [one for one in host.in_use if not one.runtime.epmd]
    # A Debian revision has the version in it.
    labels = [one.runtime.revision if one.version in (one.runtime.revision or "") else one.version for one in runtimes]
    return ", ".join(dict.fromkeys(map(str, labels))) or ("unknown" if host.problems else "none")


class Report(t.NamedTuple):
    text: str
    remedies: list[Remedy]
    next_step: str | None = None


def of_plan(fleet: Fleet, plan: FleetPlan, verdicts: t.Sequence[Verdict]) -> str:
    """Return the table of the hosts that need something, and the plan's order."""
    rows = [one for one in verdicts if plan.hosts[one.host].runtime or plan.hosts[one.host].blocked]
    return _screen("PLAN", rows, _plan_lines(fleet, plan))


def of_check(fleet: Fleet, plan: FleetPlan, verdicts: t.Sequence[Verdict], invocation: Invocation) -> Report:
    moved = [name for name, host in plan.hosts.items() if host.action is not Action.NONE]
    remedies = _remedies(fleet, plan, verdicts, moved, invocation)
    lines = [*_plan_lines(fleet, plan), text.verdict(fleet.audit), *text.remedy_lines(remedies)]
    return Report(_screen("PLAN", verdicts, lines), remedies)


def of_run(
    plan: FleetPlan,
    progress: Progress,
    after: Fleet,
    verdicts: t.Sequence[Verdict],
    kept: t.Mapping[str, tuple[Path, str]],
    invocation: Invocation,
) -> Report:
    """`kept` has the file and a few words for each lock change that was made, and stands."""
    lock_lines = grouped(kept.values())
    moved = [name for name, outcome in progress.outcomes.items() if outcome.is_success and plan.hosts[name].runtime]
    remedies = _remedies(after, plan, verdicts, moved, invocation)
    next_step = _next_step(after, verdicts, list(lock_lines), bool(_pins(after, plan, moved)))
    lines = [
        *_reasons(plan),
        *(_outage(name, one) for name in plan.hosts for one in progress.outages.get(name, ())),
        *(f"{path} has changed, and must be committed: {'; '.join(news)}." for path, news in lock_lines.items()),
        *(f"{path} is as it was." for path in {one.path for one in plan.lock_changes} - lock_lines.keys()),
        text.verdict(after.audit),
        *text.remedy_lines(remedies),
        "",
        f"Next: {next_step}",
    ]
    return Report(_screen("RESULT", verdicts, lines), remedies, next_step)


def _screen(last_heading: str, rows: t.Sequence[Verdict], lines: t.Sequence[str]) -> str:
    table = columns([("HOST", "BEFORE", "AFTER", last_heading), *(row[:4] for row in rows)])
    return "\n".join([table, *([""] if lines else []), *map(printable, lines)])


def _plan_lines(fleet: Fleet, plan: FleetPlan) -> list[str]:
    turns = [wave.hosts for wave in plan.waves if wave.hosts]
    shown = [listed(list(hosts), 10) for hosts in turns[:_MOST_WAVES_SHOWN]]
    order = f"The {len(turns)} waves: {'; then '.join(shown)}{'; and so on' if len(turns) > len(shown) else ''}."
    moves = {
        (old, host.runtime.version)
        for host in plan.hosts.values()
        if host.runtime and (case := fleet.hosts[host.name].case)
        for old in case.versions
    }
    return [
        *_reasons(plan),
        *([order] if len(turns) > 1 else []),
        *(f"{one.path} is to get a new entry for {one.key}." for one in plan.lock_changes),
        *(line for move in sorted(moves) for line in behaviour_changes.notes(*move)),
    ]


def _reasons(plan: FleetPlan) -> list[str]:
    hosts = grouped((host.why, host.name) for host in plan.hosts.values() if host.why)
    return [f"The cause on {listed(names)}: {why}." for why, names in hosts.items()]


def _outage(name: str, outage: Outage) -> str:
    began = datetime.datetime.fromtimestamp(outage.began, datetime.timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")
    if outage.seconds is None:
        return f"{name} went out of service at {began}, and was not seen to come back."
    return f"{name} was out of service for {outage.seconds:.1f} s, from {began}."


def _remedies(
    fleet: Fleet, plan: FleetPlan, verdicts: t.Sequence[Verdict], moved: t.Collection[str], invocation: Invocation
) -> list[Remedy]:
    """The causes come first, then the hosts that were held back by them. The audit advises only on the rest."""
    in_order = sorted(verdicts, key=lambda one: bool(one.outcome and one.outcome.caused_by))
    causes = grouped((" ".join(one.why.split()), one.host) for one in in_order if one.outcome)
    explained = {name for names in causes.values() for name in names}
    explained.update(name for name in moved if fleet.hosts[name].is_exposed and plan.hosts[name].service)
    explained.update(one.host for one in verdicts if one.host in moved and not one.why)
    explained -= {one.host for one in verdicts if one.why and not one.outcome and one.before != one.after}
    return [
        *(Remedy(f"On {listed(names)}: {why}") for why, names in causes.items()),
        *_proposal(verdicts, invocation),
        *_bad_entries(fleet),
        *_pins(fleet, plan, moved),
        *advice.remedies(fleet.audit, invocation, {}, explained),
    ]


def _proposal(verdicts: t.Sequence[Verdict], invocation: Invocation) -> list[Remedy]:
    """Return the command that proposes what a frozen lock file lacks."""
    if not any(one.outcome and one.outcome.kind is Kind.NOT_LOCKED for one in verdicts):
        return []
    words = ["erlmcp.beam.lock", *(["-b"] if invocation.become else []), "-e", "otp_lock_security=true"]
    words += [*advice.extra_variables({"otp_home": invocation.home, **invocation.choices}), *invocation.targeting]
    return [Remedy("Propose a change of the lock file, and review it:", invocation.command(words))]


def _bad_entries(fleet: Fleet) -> list[Remedy]:
    """patch restores only an entry that it has written in this run."""
    bad = {
        (host.facts.lock_path, host.entry.version): other
        for name, host in fleet.hosts.items()
        if host.entry and host.drift is Drift.HOST_IS_BEHIND
        if (other := fleet.refused[name].get(release_of(host.entry)))
    }
    remedy = "Restore the file from version control, or the next site.yml tries that again."
    return [
        Remedy(f"{path} names OTP {version}, which was rolled back on {other}. {remedy}")
        for (path, version), other in bad.items()
    ]


def _pins(fleet: Fleet, plan: FleetPlan, moved: t.Collection[str]) -> list[Remedy]:
    """The role refuses to go back to an older version, so site.yml fails until its pin is changed."""
    hosts: dict[str, list[str]] = {}
    for name in moved:
        host, runtime = fleet.hosts[name], plan.hosts[name].runtime
        if runtime and plan.hosts[name].moves and (said := pin_to_change(host, runtime.version)):
            hosts.setdefault(said, []).append(name)
    return [Remedy(f"For {listed(names)}: {said}") for said, names in hosts.items()]


def pin_to_change(host: Host, version: str) -> str | None:
    """Say how to change the host's variables, if they do not take in this version."""
    if host.request and host.request.accepts(version):
        return None
    spec, line = host.facts.request, f'otp_version: "{version}"'
    if not spec.version_chosen:
        return f"if your playbooks pin a version, change that line to `{line}`."
    if spec.version_file:
        return f"change Erlang's version in {spec.version_file} from {spec.version} to {version}."
    return f'change the line `otp_version: "{spec.version}"` to `{line}`, and drop any checksum of the old one.'


def _next_step(after: Fleet, verdicts: t.Sequence[Verdict], changed: t.Sequence[Path], has_pins: bool) -> str:
    own = {one.host: one.outcome for one in verdicts if one.outcome and not one.outcome.caused_by}
    down = [
        name
        for name, host in after.hosts.items()
        if host.audited.unfinished_turn
        or host.audited.found.is_down
        or (name in own and own[name].code is Code.ROLLBACK_FAILED)
    ]
    blamed = {one.outcome.caused_by: None for one in verdicts if one.outcome and one.outcome.caused_by}
    down += [name for name in blamed if name in after.hosts and _is_dead(after, name) and name not in down]
    if down:
        return f"Bring the service back on {listed(down)}, then run patch again."
    for kind, step in _NEXT_STEPS.items():
        if names := [name for name, outcome in own.items() if outcome.kind is kind]:
            return step.format(listed(names))
    if blamed:
        return f"Look at {listed(list(blamed))}, which has held the others back, then run patch again."
    if failing := [one.host for one in verdicts if one.why]:
        return f"Do what the lines above say for {listed(failing)}."
    if changed:
        return f"Commit {listed([str(path) for path in changed])}{', with the new version' if has_pins else ''}."
    if has_pins:
        return "Update the version that your playbooks pin, as above."
    if others := [name for name, host in after.hosts.items() if host.audited.packages_fail]:
        return f"OTP needs nothing. The audit still fails {listed(others)} for Hex packages or Elixir."
    return "Nothing is left to do."


def _is_dead(fleet: Fleet, name: str) -> bool:
    service = fleet.hosts[name].service
    return bool(service and service.health is Health.DOWN)
