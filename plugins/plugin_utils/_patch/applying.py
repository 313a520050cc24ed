"""The steps of `patch` around the roles: obtain everywhere, write the lock, and only then switch or roll out."""

from __future__ import annotations

import hashlib
import typing as t

from ansible.plugins.loader import lookup_loader

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.change import Result
from .._audit.fixes import Fix
from .._audit.inventory import Surveyed
from .._audit.report import Audit
from .._locking import obtaining
from .._remote import Remote, Variables
from .._role import inputs
from .._rollout import turns
from .._rollout.config import MEMBERS, RolloutConfig, reader, tell
from . import choosing, clusters, lock_entries, state
from .state import Group, Neighbour, Patient, Profile, Stage


def finish(remote: Remote, _args: Variables) -> Result:
    """Bring the host's unfinished turn to its end. It may be down, so this does not wait for a fix to be found."""
    name = str(remote.task_vars["inventory_hostname"])
    try:
        config = RolloutConfig.load(reader(state.read(Patient, name).service or {}, remote.variable))
        job = remote.call(turns.MODULE, **config.arguments(), step="read")["host"]["turn"]
        turns.take(remote, config, "finish", job=job)
    except BeamError as error:
        _note(name, error.as_result())
    return {"changed": True}


def prepare(remote: Remote, _args: Variables) -> Result:
    """Tell the role to install the fix beside what is in use."""
    name = str(remote.task_vars["inventory_hostname"])
    patient = state.read(Patient, name)
    group = _with_entry(state.read(Group, patient.group))
    if group.lock_key and not group.entry:
        job = obtaining.outcome_of(choosing.job_name(group))
        raise BeamError(Code.UNAVAILABLE, f"OTP {group.fix} could not be obtained. {job.failure if job else ''}")
    spec = choosing.spec_for(remote, patient.case, t.cast(Fix, group.fix))
    patient.spec = spec.locked_to(group.entry) if group.entry else spec
    state.shared().save(name, patient)
    return {"spec": inputs.hand_over(remote, patient.spec.only_obtain())}


def note_failure(remote: Remote, args: Variables) -> Result:
    _note(str(remote.task_vars["inventory_hostname"]), args["failure"])
    return {}


def _note(name: str, failure: Result) -> None:
    went_back = failure.get("error") == Code.ROLLED_BACK
    _fail(name, f"{'rolled back' if went_back else 'failed'}: {failure.get('msg')}")


def check_neighbour(remote: Remote, _args: Variables) -> Result:
    """An earlier run may have given it the fix, and stopped because that made it unhealthy."""
    name = str(remote.task_vars["inventory_hostname"])
    neighbour = state.read(Neighbour, name)
    try:
        config = RolloutConfig.load(reader(neighbour.service, remote.variable))
        remote.call(turns.MODULE, **config.arguments(), step="check")
    except BeamError as error:
        neighbour.problem = f"Its service is not healthy, so no other member may go down. {error.message}"
        state.shared().save(name, neighbour)
    return {}


def schedule(remote: Remote, _args: Variables) -> Result:
    """Once every host has tried to obtain its fix. A cluster with a member that has failed is left alone."""
    patients = state.patients(state.hosts_in(Stage.OBTAIN))
    for name in patients.keys() - set(remote.task_vars["ansible_play_hosts"]):
        patients[name].failure = _fail(name, "left behind: the connection was lost")
    failed = {name: one for name, one in patients.items() if one.service is not None and _has_failed(one)}
    blocked = {one.cluster: f"{name} could not get its fix" for name, one in failed.items()}
    neighbours = state.neighbours(state.hosts_in(Stage.CHECK))
    blocked.update({one.cluster: f"{name} is not healthy" for name, one in neighbours.items() if one.problem})
    for name, patient in patients.items():
        if not patient.failure and patient.service is not None and patient.cluster in blocked:
            patient.failure = _fail(name, f"held back: {blocked[patient.cluster]}")
    ready = {name: patient for name, patient in patients.items() if not patient.failure}
    groups = [_with_entry(state.read(Group, name)) for name in dict.fromkeys(one.group for one in ready.values())]
    # Before any host changes, so that a site.yml which runs after a kill goes the same way.
    result = lock_entries.write(remote, groups)
    state.set_hosts(Stage.SWITCH, (name for name, one in ready.items() if one.service is None))
    state.set_hosts(Stage.ROLL, (name for name, one in ready.items() if one.service is not None))
    state.set_hosts(Stage.READ_AGAIN, [*state.hosts_in(Stage.FINISH), *patients])
    for name in patients:  # Until it is read again, which a host that is lost will not be.
        state.shared().save(name, Surveyed(name, problems=["unreachable: the connection was lost during the run"]))
    _form_clusters(remote, {name: one for name, one in ready.items() if one.service is not None})
    return result


def begin(remote: Remote, _args: Variables) -> Result:
    """Tell the roles to put the fix to use. Returns the host's `cluster`."""
    name = str(remote.task_vars["inventory_hostname"])
    patient = state.read(Patient, name)
    tell(
        name, {**(patient.service or {}), "otp_activate": False, "otp_home": patient.spec.home, "otp_state": "present"}
    )
    cluster = hashlib.sha256(patient.cluster.encode()).hexdigest()[:8]  # Its name comes from a host.
    return {"cluster": cluster, "spec": inputs.hand_over(remote, patient.spec.activated())}


def _with_entry(group: Group) -> Group:
    job = None if group.entry else obtaining.outcome_of(choosing.job_name(group))
    group.entry = job.entry if job else group.entry
    return group


def _has_failed(patient: Patient) -> bool:
    """One that is out of reach is for otp_rollout_max_unreachable to judge."""
    return bool(patient.failure and patient.failure.startswith(("failed", "rolled back")))


def _fail(name: str, failure: str) -> str:
    patient = state.read(Patient, name)
    patient.failure = failure
    state.shared().save(name, patient)
    return failure


def _form_clusters(remote: Remote, rolling: t.Mapping[str, Patient]) -> None:
    read = [host for host in state.read(Audit, "before").hosts if not host.problems]
    unread = _groups_of_others(remote, {host.name for host in read}) if rolling else {}
    members: dict[str, list[str]] = {}
    for name, patient in rolling.items():
        members.setdefault(patient.cluster, []).append(name)
    for names in members.values():
        profiles = [state.read(Profile, name) for name in names]
        groups = {group for profile in profiles for group in profile.groups}
        peers = profiles[0].peers
        if peers is None:
            peers = tuple(clusters.peers_of([rolling[name].case for name in names], read, unread, groups))
        for name in names:
            patient = rolling[name]
            patient.service = {**(patient.service or {}), MEMBERS: names, "otp_rollout_peers": list(peers)}
            state.shared().save(name, patient)


def _groups_of_others(remote: Remote, read: t.Container[str]) -> dict[str, set[str]]:
    """The inventory groups of each host that the playbook's pattern names, and that was not read."""
    action, target = remote.action, remote.variable("target") or "all"
    lookup: t.Any = lookup_loader.get(
        "ansible.builtin.inventory_hostnames", loader=action._loader, templar=action._templar
    )
    named = lookup.run(target if isinstance(target, list) else [target], remote.task_vars)
    others: dict[str, set[str]] = {str(name): set() for name in named if name not in read}
    for group, names in remote.task_vars["groups"].items():
        for name in others.keys() & set(names) if group not in ("all", "ungrouped") else ():
            others[name].add(str(group))
    return others
