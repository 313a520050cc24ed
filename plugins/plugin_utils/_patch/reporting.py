"""The tables of `patch`, and its verdict."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

from ansible.utils.display import Display

from ...module_utils._core import behaviour_changes
from ...module_utils._core.versions import Wanted
from ...module_utils._host.change import Result
from ...module_utils._otp.methods.registry import SOURCE
from .._audit import advice, survey, text
from .._audit.advice import Remedy
from .._audit.outputs import Outputs
from .._audit.page import Change
from .._audit.report import Audit, AuditedHost
from .._remote import Remote, Variables
from .._terminal import columns, printable
from . import lock_entries, state
from .state import Group, Neighbour, Patient, Profile, Stage

_UNHEALTHY = "unhealthy"


@dataclass
class _Verdict:
    why_failed: str


class _Row(t.NamedTuple):
    change: Change
    why: str = ""  # What the user must know or do, if the host fails.


def read_again(remote: Remote, _args: Variables) -> Result:
    survey.read_host(remote, state.shared(), offers=False, for_patch=True)
    return {}


def show_plan() -> None:
    audit = state.read(Audit, "before")
    patients = state.patients(host.name for host in audit.hosts)
    rows = [_planned(audit, host, patients[host.name]) for host in audit.hosts if host.name in patients]
    _show("PLAN", rows, _known_changes(patients))


def _known_changes(patients: t.Mapping[str, Patient]) -> list[str]:
    """Return a line for each known change of behaviour that the fixes cross."""
    moves = {(old, fix.version) for one in patients.values() if (fix := _group(one).fix) for old in one.case.versions}
    return [line for move in sorted(moves) for line in behaviour_changes.notes(*move)]


def report(remote: Remote, _args: Variables) -> Result:
    before = state.read(Audit, "before")
    patients = state.patients(host.name for host in before.hosts)
    after = survey.assess(remote, state.shared()) if state.hosts_in(Stage.READ_AGAIN) else before
    if remote.check_mode:
        rows = [_planned(before, host, patients.get(host.name)) for host in before.hosts]
    else:
        lock_entries.take_back(remote, after)
        rows = [_ended(after, old, new, patients.get(old.name)) for old, new in zip(before.hosts, after.hosts)]
    explained = {row.change.host for row in rows if row.change.host in patients and (row.why or remote.check_mode)}
    explained -= {
        name for name, one in patients.items() if not one.failure and _group(one).fix and not remote.check_mode
    }
    remedies = advice.remedies(after, survey.invocation(remote), {}, explained)
    remedies = [*_causes(rows, explained), *_pins(after, patients, remote.check_mode), *remedies]
    for warning in after.warnings:
        Display().warning(warning)
    lines = [
        *(_known_changes(patients) if remote.check_mode else ()),
        text.verdict(after),
        *text.remedy_lines(remedies),
    ]
    _show("PLAN" if remote.check_mode else "RESULT", rows, lines)
    if not remote.check_mode:
        Outputs.of(remote.variable).write(after, remedies, [row.change for row in rows])
    for row in rows:
        if row.why:
            state.shared().save(row.change.host, _Verdict(row.why))
    state.set_hosts(Stage.FAIL, (row.change.host for row in rows if row.why))
    return {"changed": remote.check_mode and any(_group(patient).fix for patient in patients.values())}


def judge(remote: Remote, _args: Variables) -> Result:
    return {"failed": True, "msg": state.read(_Verdict, str(remote.task_vars["inventory_hostname"])).why_failed}


def _group(patient: Patient) -> Group:
    return state.read(Group, patient.group)


def _planned(audit: Audit, host: AuditedHost, patient: Patient | None) -> _Row:
    group = _group(patient) if patient else None
    if not patient or not group or not group.fix:
        return _untouched(audit, host, group)
    if patient.service is None:
        action = "switch"
    else:
        action = f"{'adopt' if patient.case.is_foreign else 'roll out to'} {', '.join(patient.case.units) or 'its VMs'}"
    how = "compile" if group.method == SOURCE else f"take from {group.method}"
    stay = [one for one in host.runtimes if one.fails and one not in patient.case.runtimes]
    why = text.why_failed(audit, host) if stay or host.stale else ""
    return _Row(
        Change(host.name, _in_use(host), str(group.fix), f"{how}, {action}{'; still fails' if why else ''}"), why
    )


def _ended(audit: Audit, before: AuditedHost, after: AuditedHost, patient: Patient | None) -> _Row:
    group = _group(patient) if patient else None
    if not patient or not group or not group.fix:
        row = _untouched(audit, after, group)
        return row._replace(why=f"{patient.failure} {row.why}") if patient and patient.failure else row
    why = patient.failure or (text.why_failed(audit, after) if after.fails else "")
    if patient.failure:
        result = patient.failure.partition(":")[0]
    elif after.problems:
        result = "left behind"
    elif after.found.active and after.found.active.version == group.fix.version and _has_moved(before, after):
        result = "switched" if patient.service is None else "adopted" if patient.case.is_foreign else "rolled out"
        result += "; still fails" if why else ""
    else:
        result = "not reached"
    return _Row(Change(after.name, _in_use(before), _in_use(after), result), why)


def _has_moved(before: AuditedHost, after: AuditedHost) -> bool:
    return _in_use(before) != _in_use(after) or before.found.interrupted != after.found.interrupted


def _untouched(audit: Audit, host: AuditedHost, group: Group | None) -> _Row:
    neighbour = state.shared().read(Neighbour, host.name)
    if group:
        result, why = "no fix", group.why_none
    elif neighbour and neighbour.problem:
        result, why = _UNHEALTHY, neighbour.problem
    elif host.problems:
        result = "left behind: unreachable" if host.problems[0].startswith("unreachable") else "not read"
        why = " ".join(host.problems)
    else:
        result, why = ("fails", text.why_failed(audit, host)) if host.fails else ("passes", "")
    return _Row(Change(host.name, _in_use(host), _in_use(host), result), why)


def _in_use(host: AuditedHost) -> str:
    runtimes = [one for one in host.runtimes if one.runtime.in_use and not one.runtime.epmd]
    # A Debian revision has the version in it.
    labels = [one.runtime.revision if one.version in (one.runtime.revision or "") else one.version for one in runtimes]
    return ", ".join(dict.fromkeys(map(str, labels))) or ("unknown" if host.problems else "none")


def _causes(rows: list[_Row], explained: t.Container[str]) -> list[Remedy]:
    hosts: dict[str, list[str]] = {}
    for row in rows:
        if row.why and (
            row.change.host in explained or row.change.before == "unknown" or row.change.result == _UNHEALTHY
        ):
            hosts.setdefault(" ".join(row.why.split()), []).append(row.change.host)
    return [Remedy(f"On {advice.listed(names)}: {why}") for why, names in hosts.items()]


def _pins(audit: Audit, patients: t.Mapping[str, Patient], planned: bool) -> list[Remedy]:
    """The role refuses to go back to an older version, so site.yml fails until its pin is changed."""
    hosts: dict[str, list[str]] = {}
    for host in audit.hosts:
        fix = _group(patients[host.name]).fix if host.name in patients else None
        if not fix or not (planned or (host.found.active and host.found.active.version == fix.version)):
            continue
        profile, line = state.read(Profile, host.name), f'otp_version: "{fix.version}"'
        if not profile.request:
            said = f"if your playbooks pin a version, change that line to `{line}`."
        elif Wanted.parse(profile.request).accepts(fix.version):
            continue
        elif profile.pinned_in == "otp_version":
            said = (
                f'change the line `otp_version: "{profile.request}"` to `{line}`, and drop any checksum of the old one.'
            )
        else:
            said = f"change Erlang's version in {profile.pinned_in} from {profile.request} to {fix.version}."
        hosts.setdefault(said, []).append(host.name)
    return [Remedy(f"For {advice.listed(names)}: {said}") for said, names in hosts.items()]


def _show(last_heading: str, rows: list[_Row], lines: list[str]) -> None:
    table = columns([("HOST", "BEFORE", "AFTER", last_heading), *(row.change for row in rows)])
    Display().display("\n".join([table, *([""] if lines else []), *map(printable, lines)]))
