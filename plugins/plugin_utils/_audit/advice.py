"""What a report says in words: remarks on each runtime, and the steps that fix a fleet."""

from __future__ import annotations

import re
import shlex
import typing as t

from ...module_utils._core import behaviour_changes
from ...module_utils._core.home import SYSTEM_HOME
from ...module_utils._otp.model.reports import ROOTS, Offer, Origin, ReleaseKind
from .._play import patterns
from .._terminal import listed
from . import fixes, package_advice
from .fixes import RABBITMQ_UNIT, Case, Fix, cases, is_held
from .inventory import Node
from .report import Assessed, Assessor, Audit, AuditedHost

_PATCH, _ROLLOUT = "erlmcp.beam.patch", "erlmcp.beam.rollout"
_MOST_IN_LIMIT = 10
# The variables that say which lock entry is a host's. None of them can hold a secret.
CHOICES = ("otp_version", "otp_version_file", "otp_lock_file", "otp_bundle")
_KINDS = {Origin.OURS: "", Origin.PACKAGE: "distribution's", Origin.RELEASE: "release", Origin.OTHER: "unmanaged"}

Offers = t.Mapping[object, t.Optional[Offer]]  # by the kind of case


class Invocation(t.NamedTuple):
    """How the audit was run, so that the command that fixes reaches the same hosts in the same way."""

    inventories: list[str]
    become: bool
    home: str | None  # otp_home, if it came from the command line. The inventory's needs no repeating.
    target: str = "all"
    limit: str | None = None
    choices: t.Mapping[str, str] = {}  # those of CHOICES that came from the command line

    @property
    def targeting(self) -> list[str]:
        return extra_variables({"target": None if self.target == "all" else self.target})

    def command(self, arguments: t.Iterable[str]) -> str:
        inventories = (word for inventory in self.inventories for word in ("-i", inventory))
        return shlex.join(["ansible-playbook", *inventories, *arguments])


class Remedy(t.NamedTuple):
    what: str
    command: str | None = None


class _Step(t.NamedTuple):
    """Hosts for which all of this is the same share a remedy."""

    what: str
    arguments: tuple[str, ...] = ()  # of ansible-playbook, if there is a command


_NAME_A_RESTART = _Step("set otp_rollout_restart to a command that restarts the VMs.")


def extra_variables(values: t.Mapping[str, str | None]) -> list[str]:
    """Ansible splits the text of an -e as a shell would, so a value has quotes of its own."""
    return [word for name, value in values.items() if value for word in ("-e", f"{name}={shlex.quote(value)}")]


def state(one: Assessed) -> str:
    """Such as "running (rabbitmq-server.service)"."""
    labels = ["epmd"] if one.runtime.epmd else list(dict.fromkeys(vm.label for vm in one.runtime.vms))
    if not labels:
        return one.runtime.use.value
    more = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
    return f"running ({labels[0]}{more})"


def remarks(one: Assessed) -> list[str]:
    runtime, exposure = one.runtime, one.exposure
    revision = runtime.revision or ""
    from_image = revision.startswith("sha256:")
    said = ["container" if runtime.container else _KINDS[runtime.origin]]
    said.append("relinked" if runtime.relinked else "relink undone" if runtime.relink_undone and one.fails else "")
    said.append(f"image {revision.removeprefix('sha256:')[:12]}" if from_image else revision)
    if any(vm.restart_needed for vm in runtime.lasting_vms):
        said.append("restart needed")
    if any(vm.oneshot for vm in runtime.vms):
        said.append("oneshot")
    if runtime.newer_revision:
        said.append(f"{runtime.newer_revision} available")
    if exposure.backported:
        said.append(f"{len(exposure.backported)} backported")
    if runtime.backports is None and (runtime.origin is Origin.PACKAGE or (":" in revision and not from_image)):
        said.append("backports unknown")
    if runtime.changelog_cut and one.open:
        said.append("changelog cut")
    if one.ignored:
        said.append(f"{len(one.ignored)} ignored")
    if unscored := sum(finding.score is None for finding in one.open):
        said.append(f"{unscored} unscored")
    if unfixed := sum(finding.fixed_in is None for finding in one.open):
        said.append(f"{unfixed} with no fixed release")
    if not exposure.covered:
        said.append("not covered")
    elif exposure.unassessed:
        said.append(f"{len(exposure.unassessed)} not covered")
    if exposure.unmaintained:
        said.append(f"{exposure.unmaintained} gets no more fixes")
    return [remark for remark in said if remark]


def remedies(audit: Audit, invocation: Invocation, offers: Offers, settled: t.Container[str] = ()) -> list[Remedy]:
    """`settled` are the hosts for whose own home `patch` has said all that there is to say."""
    known: dict[object, list[_Step]] = {}
    hosts: dict[_Step, list[str]] = {}
    unfinished: dict[_Step, list[str]] = {}
    for host in audit.hosts:
        assessor, steps, covered = audit.assessor(host), [], []
        if host.unfinished_turn:
            # Finishing the turn restarts the service. A restart by hand would leave it drained.
            covered += [one for one in host.runtimes if one.runtime.home == host.home]
        if host.found.service_advice and host.name not in settled:
            unfinished.setdefault(_Step(host.found.service_advice), []).append(host.name)
        for case in cases(host):
            if host.name in settled and not case.is_foreign and not case.other_home:
                covered += [one for one in case.runtimes if not one.runtime.active or one.fails]
            elif needs_fix(assessor, case):
                origins = tuple(one.runtime.origin for one in case.runtimes)
                key = (assessor, case.kind, origins, case.other_home or host.home, case.has_vms, *case.units)
                steps += known.get(key) or known.setdefault(key, _steps(assessor, case, invocation, offers))
                covered += case.runtimes
        rebuilding, rebuilt = _for_releases(host)
        others = [one for one in host.runtimes if one not in rebuilt]
        steps += [_Step(said) for one in others if (said := _follow_up(one, one in covered))]
        steps += rebuilding
        steps += _relinking(host, assessor, invocation) if host.name not in settled else []
        steps += [step for one in host.runtimes if one not in covered for step in _restarts(host, one, invocation)]
        steps += [_Step(_cut_changelog(one)) for one in host.runtimes if one.fails and one.runtime.changelog_cut]
        for step in dict.fromkeys(steps):
            hosts.setdefault(step, []).append(host.name)
    found = [_remedy(step, names, invocation) for step, names in hosts.items()]
    urgent = [_remedy(step, names, invocation) for step, names in unfinished.items()]
    return [*urgent, *sorted(found, key=lambda remedy: remedy.command is None)]


def _for_releases(host: AuditedHost) -> tuple[list[_Step], list[Assessed]]:
    """Return a step for each release that needs one, and the runtimes whose own fix is a part of such a step."""
    steps, rebuilt = [], []
    running = {one.release.name for one in host.running_releases}
    for one in host.releases:
        release = one.release
        if not release.in_use and release.name in running:  # It is an earlier or a later deployment of what runs.
            continue
        runtime = next((other for other in host.runtimes if release.runs_on(other.runtime) and other.fixed_in), None)
        is_bundled = runtime and (runtime.runtime.container or _has_own_libraries(runtime))
        if runtime and is_bundled and one.judged.upgrades and release.kind is ReleaseKind.RELEASE:
            rebuilt.append(runtime)
        if said := package_advice.remedy(one, runtime.fixed_in if runtime and runtime in rebuilt else None):
            steps.append(_Step(said))
        if release.in_use and not one.judged.covered and one.fail_on is not None:
            steps.append(_Step(package_advice.NO_DATA))
    return steps, rebuilt


def _relinking(host: AuditedHost, assessor: Assessor, invocation: Invocation) -> list[_Step]:
    """Return the command that relinks, if a release keeps the host from a fix that a patch of its major has."""
    case = next((one for one in cases(host, relinks=True) if one.relinks and one.has_releases), None)
    if not case or not any(one.fails for one in case.runtimes) or host.unfinished_turn:
        return []
    if not fixes.candidates(assessor, [case.situation], case.at_hand).fixes:
        return []
    what = "Until a release is rebuilt, relink it to a fixed OTP. This fixes no Hex package:"
    return [_Step(what, (_PATCH, "-e", "otp_rollout_relink=true", *_access(case, invocation)))]


def needs_fix(assessor: Assessor, case: Case) -> bool:
    return any(not assessor.passes(one.runtime.subject) for one in case.runtimes)


def as_fix(offer: Offer | None) -> Fix | None:
    return Fix(offer.version, offer.revision, frozenset(offer.backports)) if offer else None


def _steps(assessor: Assessor, case: Case, invocation: Invocation, offers: Offers) -> list[_Step]:
    offer = offers.get(case.kind)
    found = fixes.candidates(assessor, [case.situation], case.at_hand, as_fix(offer))
    # Only `patch` asks the hosts what they can obtain. What they have, or apt offers, is known to need no compile.
    fix = fixes.choose(found.fixes, lambda one: not one.revision and one not in case.at_hand)
    if not fix:
        return [_Step(found.why_none)]
    notes = [_Step(note) for note in behaviour_changes.notes(case.versions[0], fix.version)]
    return [*_steps_to(fix, case, invocation, offer), *notes]


def _steps_to(fix: Fix, case: Case, invocation: Invocation, offer: Offer | None) -> list[_Step]:
    access = _access(case, invocation)
    if not case.is_foreign:
        patch = _Step(f"Patch to OTP {fix}, or to what else the hosts can get that passes:", (_PATCH, *access))
        return [patch, *([_NAME_A_RESTART] if case.has_vms and not case.units else [])]
    runtime, unit = case.runtimes[0].runtime, _plain(case.units[0]) if len(case.units) == 1 else None
    if offer and fix.revision and runtime.root in ROOTS:
        restart = f" Then restart {listed(case.units) or 'the VMs'}." if case.has_vms else ""
        return [_Step(f"a plain `{offer.client} upgrade` would do, to {fix.revision}.{restart}")]
    if not unit:
        return [_Step(f"install OTP {fix.version} with erlmcp.beam.install, and start the VMs from that.")]
    preset = ["otp_rollout_preset=rabbitmq"] if case.runs_rabbitmq(unit) else []
    named_unit = [] if unit == RABBITMQ_UNIT else [f"otp_rollout_service={unit}"]
    variables = (f"otp_version={fix.version}", *preset, *named_unit, "otp_rollout_adopt=true")
    settings = [word for variable in variables for word in ("-e", variable)]
    return [_Step(f"Take {unit} over, on OTP {fix.version}:", (_ROLLOUT, *settings, *access))]


def _access(case: Case, invocation: Invocation) -> tuple[str, ...]:
    """Return the arguments with which a playbook finds the case's home, and may restart its units."""
    named = (_plain(case.other_home) or "<the home of that install>") if case.other_home else invocation.home
    home = tuple(extra_variables({"otp_home": named}))
    needs_root = invocation.become or bool(case.units) or (case.other_home or case.host.home) == SYSTEM_HOME
    return (*home, "-b") if needs_root else home


def _restarts(host: AuditedHost, one: Assessed, invocation: Invocation) -> list[_Step]:
    """Say how to restart the VMs that need it. `patch` refreshes only the service on the home's active tree."""
    runtime, active = one.runtime, host.found.active
    if runtime.epmd or (one.fixed_in and (runtime.container or _has_own_libraries(one))):
        return []  # _follow_up() says what replaces these.
    vms = [vm for vm in runtime.lasting_vms if vm.restart_needed]
    is_active = active and not runtime.container and f"{runtime.root}/".startswith(f"{active.tree}/")
    refreshed = [vm for vm in vms if is_active and not vm.session]
    steps = []
    if refreshed:
        arguments = (_PATCH, "-e", "otp_rollout_refresh=true", *_access(Case(host, [one]), invocation))
        steps.append(_Step("Restart the services that run replaced files, in a rollout:", arguments))
        steps += [] if _units_of(refreshed) else [_NAME_A_RESTART]
    if others := [vm for vm in vms if vm not in refreshed]:
        steps.append(_Step(f"restart {listed(_units_of(others) or sorted({vm.label for vm in others}))}."))
    return steps


def _units_of(vms: list[Node]) -> list[str]:
    return sorted({vm.unit for vm in vms if vm.unit})


def _has_own_libraries(one: Assessed) -> bool:
    return one.runtime.origin is Origin.RELEASE or (one.runtime.origin is Origin.OURS and not one.runtime.home)


def _plain(name: str | None) -> str | None:
    """The name comes from the host, and Ansible would evaluate a template in it."""
    return name if name and re.fullmatch(r"[\w:.@/-]+", name, re.ASCII) else None


def _follow_up(one: Assessed, is_covered: bool) -> str | None:
    """What no new runtime does, or what is left to say of a runtime that needs none."""
    runtime = one.runtime
    if runtime.epmd and not runtime.container:
        return _replacing_epmd(one) if runtime.vms[0].restart_needed or one.fixed_in else None
    if runtime.container and one.fixed_in:
        return f"rebuild the container's image on OTP {one.fixed_in}."
    if _has_own_libraries(one) and one.fixed_in:
        return f"rebuild the release in {runtime.root} on OTP {one.fixed_in}."
    if is_covered:
        return None
    if runtime.vms and not runtime.lasting_vms and is_held(one) and one.fixed_in:
        return f"a oneshot VM still runs OTP {one.version}. Let it end, then run the audit again."
    if runtime.vms and is_held(one) and one.fixed_in:
        return f"a session holds OTP {one.version}. Close it, and lease {one.fixed_in} from now on."
    if runtime.newer_revision and runtime.origin is Origin.PACKAGE:
        return f"apt offers {runtime.newer_revision}. Upgrade the erlang packages, then restart what runs them."
    if runtime.newer_revision and runtime.active:
        return f"{runtime.newer_revision} is available. The role takes it with otp_state=latest."
    if runtime.in_use and one.fixed_in and not any(vm.restart_needed for vm in runtime.lasting_vms):
        return f"OTP {one.version} passes, and has lesser advisories that {one.fixed_in} fixes."
    return None


def _replacing_epmd(one: Assessed) -> str:
    epmd, said = one.runtime.vms[0], f"epmd still runs OTP {one.version}."
    if one.runtime.origin is Origin.OURS:
        said += " The service's next turn in a rollout or in patch replaces it, unless another node uses it."
    how = f"restart {epmd.unit}" if epmd.unit else f"end pid {epmd.pid}"
    return f"{said} To replace it now, stop the nodes that use it, {how}, and start them again."


def _cut_changelog(one: Assessed) -> str:
    return (
        f"the changelog of {one.runtime.revision} has only its newest entries, so an older backport counts as open. "
        "Read all of it with `apt-get changelog erlang-base`, and add the advisories that it names as fixed to "
        "otp_audit_ignore."
    )


def _remedy(step: _Step, names: list[str], invocation: Invocation) -> Remedy:
    if not step.arguments:
        return Remedy(f"On {listed(names)}: {step.what}")
    limit, is_patch = ["--limit", patterns.naming(names)], step.arguments[0] == _PATCH
    if is_patch and len(names) > _MOST_IN_LIMIT:  # It finds them among the hosts of this run.
        limit = [*invocation.targeting, *(["--limit", invocation.limit] if invocation.limit else [])]
    choices = extra_variables(invocation.choices) if is_patch else []
    return Remedy(step.what, invocation.command([*step.arguments, *choices, *limit]))
