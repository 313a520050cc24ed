"""The steps of the role otp_rollout before and after its waves, and its table.

Ansible ends each step on all hosts before the next.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import typing as t
from dataclasses import dataclass

from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ...module_utils._core import behaviour_changes
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.change import Result
from ...module_utils._otp.model.reports import Health, Need, RelinkMode
from .._play import awx, patterns
from .._remote import Remote, Variables
from .._role import inputs
from .._role.spec import InstallSpec
from .._terminal import columns, grouped, printable
from . import services
from .plan import Action, Cluster, FleetPlan, HostPlan, Kind, Outcome, Runtime, Service
from .rolling import Member
from .rollout_config import RolloutConfig, known_peers
from .run import Part, Run, Seen
from .waves import waves

_PLANS = {
    Need.NOTHING: "nothing to do",
    Need.SWITCH: "switch to {version}, with no restart",
    Need.RESTART: "switch to {version} and restart",
    Need.REFRESH: "restart, to load files that have been replaced",
    Need.FINISH: "first, finish what an earlier run began",
}
_ACTIONS = {**dict.fromkeys(Need, Action.ROLL), Need.NOTHING: Action.NONE, Need.SWITCH: Action.SWITCH}


@dataclass
class Notes:
    """What the role has learnt about a host before the waves."""

    settled_on: str | None = None  # the active tree, if the service ran that at the start
    rollback: tuple[str, str] | None = None  # the tree and the message, if this run saw an earlier turn roll back
    need: Need | None = None  # None until the host has installed the version, and is fit for it.
    relinks: RelinkMode = RelinkMode.OFF  # what happens to a built release
    known_changes: t.Sequence[str] = ()  # a sentence for each change of behaviour that its move crosses
    packages: t.Sequence[str] = ()  # those that an adoption removes
    stops_too: t.Sequence[str] = ()  # the other units that an adoption stops, and starts again


class Row(t.NamedTuple):
    name: str
    seen: Seen | None
    notes: Notes
    outcome: Outcome | None


def render_table(rows: list[Row], stopped_at: str | None, check_mode: bool) -> str:
    headings = ("HOST", "ACTIVE", "RUNNING", "PLAN" if check_mode else "RESULT")
    hosts = grouped((note, row.name) for row in rows if check_mode for note in _notes(row.notes))
    lines = [f"On {', '.join(names)} {note}" for note, names in hosts.items()]
    lines += dict.fromkeys(line for row in rows for line in row.notes.known_changes)
    if stopped_at:
        lines.append(f"The rollout stopped at {stopped_at}.")
    if left := [row.name for row in rows if row.outcome and row.outcome.kind is Kind.UNREACHABLE]:
        lines.append(f"These hosts were left behind: {', '.join(left)}. Run again once they answer.")
    if any(row.outcome and row.outcome.code is Code.DEADLINE for row in rows):
        late = [row.name for row in rows if _cells(row, check_mode)[-1] == Kind.NOT_REACHED.value]
        lines.append(f"otp_rollout_deadline has passed. The next run goes on with {', '.join(late)}.")
    return "\n".join([columns([headings, *(_cells(row, check_mode) for row in rows)]), *map(printable, lines)])


def _notes(notes: Notes) -> t.Iterator[str]:
    if notes.relinks is not RelinkMode.OFF:
        yield "a release would be relinked." if notes.relinks is RelinkMode.ON else "a relink would be undone."
    if notes.packages:
        yield f"these packages would go: {', '.join(notes.packages)}."
    if notes.stops_too:
        yield f"these units would be stopped too, and started again: {', '.join(notes.stops_too)}."


def _cells(row: Row, check_mode: bool) -> tuple[str | None, ...]:
    outcome, need, view = row.outcome, row.notes.need, row.seen and row.seen.view
    if outcome and outcome.is_success:
        text = outcome.message or outcome.kind.value
    elif outcome and not outcome.caused_by and outcome.kind is not Kind.NOT_REACHED:
        text = str(outcome.code).replace("_", " ")
    elif need and row.seen and check_mode:
        text = _PLANS[need].format(version=row.seen.target["version"])
    else:
        text = "unchanged" if need is Need.NOTHING else "not reached"
    if not view:
        return row.name, "unknown", "unknown", text
    phase = f"; interrupted ({view['interrupted'].replace('_', ' ')})" if view["interrupted"] else ""
    return row.name, view["active"], ", ".join(view["running"]), text + phase


def inspect(remote: Remote, _args: Variables) -> Result:
    """Refuse what a rollout cannot upgrade, and finish an earlier run's turn. Returns the `spec` for the role otp."""
    member = Member(remote, Run.of(remote, begins=True))
    with member.recording():
        config, spec = member.config, inputs.from_variables(remote)
        member.part = Part(HostPlan(member.name, cluster=Cluster(max_unreachable=config.rollout_max_unreachable)))
        _refuse_bad_input(remote, spec)
        member.seen.home, notes = config.home, Notes()
        found = member.call("inspect")
        finishes = bool(found["host"]["interrupted"]) and not remote.check_mode
        if finishes:  # This comes before anything that this run asks for can be refused.
            notes.rollback = _finish_earlier_turn(member, found["host"]["turn"])
            found = member.call("inspect")
        notes.settled_on = found["settled_on"]
        member.run.shared.save(member.name, notes)
    token = inputs.hand_over(spec.for_rollout(config.rollout_allow_incompatible, config.rollout_adopt))
    return {"changed": finishes, "spec": token, "prunes": config.keep is not None}


def prepare(remote: Remote, args: Variables) -> Result:
    """Find out what the host needs, now that it has the runtime."""
    member, installed = Member(remote, Run.of(remote)), args["installed"]
    seen, notes = member.seen, member.run.shared.read(Notes, member.name) or Notes()
    with member.recording():
        if "consent" not in installed:  # Only under ignore_errors does a failed host come this far.
            raise BeamError(Code.NOT_INSTALLED, "The install has failed, so the rollout stops here.")
        version = str(installed["version"])
        tree = os.path.basename(installed["tree"]) if installed["status"] == "installed" else None
        seen.target = {"version": version, "tree": tree, "consent": installed["consent"]}
        if notes.rollback and notes.rollback[0] == tree:  # Only a later run tries it again.
            raise BeamError(Code.ROLLED_BACK, notes.rollback[1])
        if seen.view and installed.get("in_place") and tree == notes.settled_on:
            found: Result = {"need": Need.NOTHING.value, "health": Health.UP.value, "is_active": True, "changed": False}
        else:
            found = _ask_need(member)
        notes.need, view = Need(found["need"]), t.cast("Result", seen.view)
        action = _ACTIONS[notes.need]
        seen.pids = view["pids"] if found["is_active"] and action is not Action.ROLL else []
        notes.packages, notes.stops_too = found.get("packages", ()), found.get("stops_too", ())
        notes.relinks = member.config.rollout_relink if found.get("relinks") else RelinkMode.OFF
        left = filter(None, [one.rstrip("*") for one in view["versions"]] or [view["active"]])
        notes.known_changes = [line for one in left for line in behaviour_changes.notes(one, version)]
        member.run.shared.save(member.name, notes)
        service = Service(health=Health(found["health"]))
        runtime = Runtime(version, build=str(installed["method"]), is_reloaded=notes.need is Need.REFRESH)
        member.run.shared.save(member.name, Part(HostPlan(member.name, action, runtime, service, _cluster(member))))
    if action is not Action.NONE:
        with member.run.changing() as progress:  # An earlier run's turn may have had another version.
            progress.outcomes.pop(member.name, None)
            progress.begun.discard(member.name)
    return {"changed": found["changed"] or (remote.check_mode and action is not Action.NONE)}


def schedule(remote: Remote, _args: Variables) -> Result:
    """Put the hosts of this batch in order. If one has failed by now, no other goes down."""
    run, variables = Run.of(remote), remote.task_vars
    batch = [str(name) for name in variables["ansible_play_batch"]]
    hosts = {name: part.plan for name in batch if (part := run.part(name))}
    cluster = services.strictest([host.cluster for host in hosts.values() if host.cluster] or [Cluster()])
    gone = set(map(str, variables["ansible_play_hosts_all"])) - set(variables["ansible_play_hosts"])
    unready = gone.union(batch) - (hosts.keys() - gone)
    absent = {name for name in unready if not run.seen(name)}  # They have skipped the role, or left the play before it.
    with run.changing() as progress:
        lost = progress.lost.get(cluster.name, set())
        for name in sorted(unready - absent - lost):
            progress.stop(cluster, Outcome(Kind.NOT_REACHED, caused_by=name))
    if remote.check_mode:
        return {"has_work": False}
    if any(host.action is Action.ROLL for host in hosts.values()):
        cluster = cluster._replace(
            outsiders=tuple(_outsiders(remote, run, {*hosts, *unready, *lost} - absent, absent - lost))
        )
        hosts = {name: dataclasses.replace(host, cluster=cluster) for name, host in hosts.items()}
    serving = [host for host in hosts.values() if host.action is Action.NONE and host.health is Health.UP]
    with run.changing() as progress:
        progress.proved.update(host.runtime for host in serving if host.runtime)
    plan = FleetPlan(hosts, waves(list(hosts.values()), progress.proved))
    # A turn that is waiting to begin may be a stopped run's, and must not outlive this run's verdict.
    views = (seen.view for name in hosts if (seen := run.seen(name)))
    return run.schedule(remote, plan, claim_all=any(view and view["turn"] for view in views))


def read(remote: Remote, _args: Variables) -> Result:
    """After a failure, read the host again for the table: the rollout may have gone on for long since its last step."""
    member = Member(remote, Run.of(remote))
    if member.part.claims and member.run.progress.stops:
        remote.reached = False  # The table does not wait for a host that is lost.
        with contextlib.suppress(BeamError, AnsibleError):  # Its row then says that it is unknown.
            member.call("read")
        member.run.shared.save(member.name, member.seen)
    return {}


def report(remote: Remote, _args: Variables) -> Result:
    """Print the table. Under `serial`, only the last batch does, or the one that stops the rollout."""
    run = Run.of(remote)
    progress, rows = run.progress, []
    for name in remote.all_hosts:
        seen = run.seen(name)
        rows.append(Row(name, seen, run.shared.read(Notes, name) or Notes(), progress.outcomes.get(name)))
    stop = next(iter(progress.stops.values()), None)
    if stop or run.is_last_batch(remote):
        rows = [row for row in rows if stop or row.seen]
        Display().display(render_table(rows, stop and stop.caused_by, remote.check_mode))
    return {}


def _refuse_bad_input(remote: Remote, spec: InstallSpec) -> None:
    awx.refuse_slice(remote.variable)
    if not remote.is_linear:
        cause = f"The strategy {remote.play.strategy} cannot order hosts."
        raise BeamError(Code.INVALID_INPUT, cause, "Use strategy: linear.")
    if spec.activate:  # The task unsets it, so it comes from the command line.
        cause = "otp_activate would switch all hosts at once."
        raise BeamError(Code.INVALID_INPUT, cause, "Leave it unset for a rollout.")
    if not spec.version_chosen:
        cause = "A rollout needs a version, and has no default."
        raise BeamError(Code.NOT_CHOSEN, cause, "Set otp_version or otp_version_file.")


def _finish_earlier_turn(member: Member, job: str | None) -> tuple[str, str] | None:
    """Bring the turn to its end. If that is a rollback, return the tree that has failed, and the message."""
    member.remote.say("finishing the turn that an earlier run began")
    try:
        member.take("finish", job=job)
    except BeamError as error:
        if error.code is not Code.ROLLED_BACK:
            raise
        member.remote.warnings.append(f"An earlier run's turn has ended in a rollback. {error.message}")
        return error.details["failed_tree"], error.message
    return None


def _ask_need(member: Member) -> Result:
    remote = member.remote
    probes = len(remote.all_hosts) > 1 and not remote.check_mode
    found = member.call("plan", **member.seen.target, probes=probes)
    if Need(found["need"]) is not Need.FINISH or remote.check_mode:
        return found
    remote.say("finishing what an earlier run began")  # It is down already, so no other host's failure holds it back.
    member.take("finish")
    return {**member.call("plan", **member.seen.target, probes=probes), "changed": True}


def _cluster(member: Member) -> Cluster:
    remote, config = member.remote, member.config
    at_once = config.rollout_batch or (len(remote.task_vars["ansible_play_batch"]) if remote.play.serial else 1)
    if at_once > 1 and config.rollout_preset == "rabbitmq":
        remote.warnings.append("RabbitMQ's quorum check holds for one node, so nodes go one at a time.")
        at_once = 1
    has_peers = len(patterns.hosts_named(remote, remote.pattern)) > 1
    unit = member.seen.view["unit"] if member.seen.view else None
    return Cluster(at_once=at_once, max_unreachable=config.rollout_max_unreachable, unit=unit, has_peers=has_peers)


def _outsiders(remote: Remote, run: Run, batch: t.Container[str], absent: set[str]) -> list[str]:
    """Return the peers that no batch has asked yet or that are `absent`, and the first and the latest to finish.

    By default the peers are all the hosts that the play's pattern names, whatever --limit says.
    """
    in_play, given = remote.all_hosts, RolloutConfig.of(remote).rollout_peers
    named = patterns.hosts_named(remote, remote.pattern) if given is None else known_peers(remote, given)
    peers = dict.fromkeys([*(name for name in in_play if name not in absent), *named])
    if run.is_first("visits"):
        return [name for name in peers if name not in batch]
    finished = [name for name in in_play if name not in batch and (seen := run.seen(name)) and seen.pids]
    return list(dict.fromkeys([*finished[:1], *finished[-1:], *(name for name in peers if name in absent)]))
