"""The steps of `patch` that change nothing: who needs a fix, and which."""

from __future__ import annotations

import dataclasses
import hashlib
import typing as t

from ...module_utils._core import order, platform
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.home import SYSTEM_HOME
from ...module_utils._core.platform import Platform
from ...module_utils._core.tree import COPY
from ...module_utils._core.versions import Wanted
from ...module_utils._host.change import Result
from ...module_utils._otp.methods.cache import provenance_in
from ...module_utils._otp.methods.registry import PACKAGE, SOURCE
from .._audit import advice, fixes, survey
from .._audit.cases import Case, cases
from .._audit.fixes import Fix
from .._audit.inventory import Surveyed
from .._audit.outputs import Outputs
from .._audit.report import Audit, AuditedHost
from .._lockfile import file
from .._lockfile.entries import LockedRuntime
from .._locking import obtaining
from .._locking.obtaining import Job
from .._play.config import load
from .._remote import Remote, Variables
from .._role import availability, caches, inputs, locking
from .._role.context import RoleContext, Target
from .._role.fleet import Why
from .._role.spec import InstallSpec
from .._rollout.config import RolloutConfig
from . import clusters, reporting, state
from .state import Group, Neighbour, Patient, Profile, Stage

_ORIGINS = ("methods", "source_url", "prebuilt_url", "image_repository", "artifact_cache", "builders", "bundle")
_SERVICE = ("otp_rollout_preset", "otp_rollout_service", clusters.RESTART)
_INSTALLED, _LOCKED = "the store", "the lock"


def read_host(remote: Remote, _args: Variables) -> Result:
    found = survey.read_host(remote, state.shared(), offers=False, for_patch=True)
    try:
        state.shared().save(found.name, _profile(remote, found))
    except BeamError as error:
        state.shared().save(found.name, dataclasses.replace(found, problems=[error.message]))
        raise
    return {}


def assess(remote: Remote, _args: Variables) -> Result:
    """Put the hosts that need a fix into groups."""
    shared = state.shared()
    Outputs.of(remote.variable)
    audit = survey.assess(remote, shared)
    shared.save("before", audit)
    groups: dict[object, Group] = {}
    bystanders = []
    interrupted = {host.name for host in audit.hosts if host.found.interrupted}
    for host in audit.hosts:
        profile = shared.read(Profile, host.name)
        case = _case_of(host, profile) if profile and not host.problems else None
        if not case or not profile:
            continue
        key = _group_key(case, profile)
        if not host.found.interrupted and not any(one.fails for one in case.runtimes):
            bystanders.append((key, case))
            if (service := clusters.service_to_check(case, profile)) is not None:
                shared.save(host.name, Neighbour(service, clusters.name_of(case, profile)))
            continue
        group = groups.setdefault(key, Group(host.name))
        group.hosts.append(host.name)
        group.situations.add(case.situation)
        service = clusters.service_of(case, profile)
        shared.save(host.name, Patient(case, group.name, service=service, cluster=clusters.name_of(case, profile)))
    for key, case in bystanders:
        if key in groups:  # It shares their lock entry, so the next site.yml gives it their fix.
            groups[key].situations.add(case.situation)
    for group in groups.values():
        shared.save(group.name, group)
    state.set_hosts(Stage.READ, (host.name for host in audit.hosts if not host.problems))
    unfinished = [name for group in groups.values() for name in group.hosts if name in interrupted]
    for stage in (Stage.FINISH, Stage.READ_AGAIN):
        state.set_hosts(stage, () if remote.check_mode else unfinished)
    state.set_hosts(Stage.CHOOSE, [group.name for group in groups.values()])
    return {}


def choose(remote: Remote, _args: Variables) -> Result:
    """On the first host of a group."""
    name = str(remote.task_vars["inventory_hostname"])
    group = state.read(Group, name)
    try:
        _Chooser(remote, group).run()
    except BeamError as error:
        group.why_none = error.message
    state.shared().save(name, group)
    return {}


def plan(remote: Remote, _args: Variables) -> Result:
    """Show what is to happen. In a real run, hand out the work."""
    groups = [group for group in state.shared().every(Group) if group.fix]
    if remote.check_mode:
        return {}
    reporting.show_plan()
    hosts = [name for group in groups for name in group.hosts]
    state.set_hosts(Stage.OBTAIN, hosts)
    rolling = {one.cluster for one in state.patients(hosts).values() if one.service is not None}
    neighbours = state.neighbours(state.hosts_in(Stage.READ))
    state.set_hosts(Stage.CHECK, (name for name, one in neighbours.items() if one.cluster in rolling))
    return obtaining.assign([_job(group) for group in groups if group.lock_key and not group.entry])


def job_name(group: Group) -> str:
    return f"patch {group.name}"


def spec_for(remote: Remote, case: Case, fix: Fix) -> InstallSpec:
    """Return the spec that installs `fix` on the task's host."""
    spec = inputs.from_variables(remote)
    if case.model:
        spec = spec.built_like(case.model.version, case.model.options, case.model.patch_texts)
    if case.host.home == SYSTEM_HOME and not spec.home:  # Where the audit has found it, even without root.
        spec = dataclasses.replace(spec, home=SYSTEM_HOME)
    return spec.for_fix(fix.version, fix.revision, case.situation.version)


class _Chooser:
    def __init__(self, remote: Remote, group: Group) -> None:
        self.remote, self.group = remote, group
        self.case, self.profile = state.read(Patient, group.name).case, state.read(Profile, group.name)
        self.platform = t.cast(Platform, self.case.host.found.platform)
        self.methods: dict[Fix, str | Why] = {}
        self.locked: dict[Fix, LockedRuntime] = {}

    def run(self) -> None:
        group, case = self.group, self.case
        if len({order.major(version) for version in case.versions}) > 1:
            cause = f"It has OTP {' and '.join(case.versions)} in use, of different majors."
            raise BeamError(Code.UNSUPPORTED, cause, "Finish that upgrade with erlmcp.beam.rollout, or go back.")
        config = inputs.from_variables(self.remote)
        self.locked = self._locked_fixes()
        offer = advice.as_fix(survey.read_offer(self.remote, case)) if PACKAGE in config.methods else None
        assessor = state.read(Audit, "before").assessor(case.host)
        found = fixes.candidates(assessor, group.situations, [*self.locked, *case.at_hand], offer)
        fix = group.fix = fixes.choose(found.fixes, self._compiles)
        if not fix:
            group.why_none = found.why_none or self._why_not_obtained(found.fixes[0])
            return
        group.method, group.entry = str(self.methods[fix]), self.locked.get(fix)
        if self.profile.lock_path and not config.bundle:
            request = Wanted.parse(self.profile.request or fix.version)
            key_version = request if request.accepts(fix.version) else Wanted(fix.version)
            group.lock_key = locking.key_of(self._context(fix), key_version, self.platform)
            patient = state.read(Patient, group.name)
            patient.spec = spec_for(self.remote, case, fix)
            state.shared().save(group.name, patient)

    def _context(self, fix: Fix) -> RoleContext:
        context = RoleContext.of(self.remote, spec=spec_for(self.remote, self.case, fix))
        context.target = Target(fix.version, platform=self.platform)
        return context

    def _locked_fixes(self) -> dict[Fix, LockedRuntime]:
        """The entries for this platform and these options, the host's own first. Somebody has chosen them already."""
        config = inputs.from_variables(self.remote)
        lock = (
            locking.lock_of(config) if config.bundle else self.profile.lock_path and file.read(self.profile.lock_path)
        )
        if not lock:
            return {}
        lock = lock.seen_from(self.platform)
        # As for any later version, whose checksum the variables do not have.
        context = self._context(Fix(f"{self.case.situation.version}.1"))
        wanted_key = (context.spec.lock_options, platform.label(self.platform))
        keys = sorted(
            (key for key in lock.runtimes if key[1:] == wanted_key), key=lambda key: key != self.profile.lock_key
        )
        found: dict[Fix, LockedRuntime] = {}
        for key in keys:
            found.setdefault(self._as_fix(context, lock.runtimes[key]), lock.runtimes[key])
        return found

    def _as_fix(self, context: RoleContext, entry: LockedRuntime) -> Fix:
        artifact = caches.for_locks(context).find_sound(entry) if entry.method == PACKAGE else None
        backports = provenance_in(artifact.file()).backports if artifact else None
        return Fix(entry.version, entry.revision if entry.method == PACKAGE else None, frozenset(backports or ()))

    def _compiles(self, fix: Fix) -> bool | None:
        method = self.methods[fix] = self._method(fix)
        return None if isinstance(method, Why) else method == SOURCE

    def _method(self, fix: Fix) -> str | Why:
        if fix in self.locked:
            return _LOCKED
        context = self._context(fix)
        if context.spec.bundle:
            return Why(Code.NOT_LOCKED, "The bundle lacks it. Run this with a network and a lock, then bundle again.")
        wanted_tree = (fix.version, context.request().options)
        trees = [tree for tree in self.case.host.found.trees if (tree.version, tree.options) == wanted_tree]
        if any(fix.revision in (None, tree.revision) and tree.method != COPY for tree in trees):
            return _INSTALLED
        return availability.first_method(context)

    def _why_not_obtained(self, best: Fix) -> str:
        why = t.cast("Why", self.methods[best])
        return f"OTP {best} would fix it, and neither that nor another fix can be obtained. {why.message}"


def _profile(remote: Remote, found: Surveyed) -> Profile:
    spec = RolloutConfig.spec()
    rollout = load({name: spec[name] for name in ("otp_rollout_adopt", "otp_rollout_peers")}, remote.variable)
    origins = repr([remote.variable(f"otp_{name}") for name in _ORIGINS])
    profile = Profile(
        groups=frozenset(map(str, remote.task_vars["group_names"])) - {"ungrouped"},
        adopts=rollout["rollout_adopt"],
        service=tuple(
            name if name == clusters.RESTART else str(value) for name in _SERVICE if (value := remote.variable(name))
        ),
        peers=None if rollout["rollout_peers"] is None else tuple(rollout["rollout_peers"]),
        origins=hashlib.sha256(origins.encode()).hexdigest(),
    )
    version_file, lock_file = remote.variable("otp_version_file"), remote.variable("otp_lock_file")
    if not version_file and not lock_file:  # The usual case needs none of the role's other variables.
        version = remote.variable("otp_version")
        return dataclasses.replace(profile, request=str(Wanted.parse(version)) if version else None)
    context = RoleContext.of(remote)
    version = context.spec.version if context.spec.version_chosen else None
    profile = dataclasses.replace(
        profile, request=str(version) if version else None, pinned_in=version_file or "otp_version"
    )
    if not lock_file:
        return profile
    context.target = Target(str(version or "latest"))
    key = locking.key_of(context, version, t.cast(Platform, found.platform)) if version else None
    return dataclasses.replace(profile, lock_path=file.path_of(lock_file), lock_key=key)


def _case_of(host: AuditedHost, profile: Profile) -> Case | None:
    """What this run can fix on a host: its own home, or with otp_rollout_adopt a failing service outside it."""
    found = cases(host)
    adoptable = [case for case in found if case.is_foreign and case.runtimes[0].fails and profile.adopts]
    own = [case for case in found if not case.is_foreign and not case.other_home]
    return next(iter([*own, *adoptable] if host.found.interrupted else [*adoptable, *own]), None)


def _group_key(case: Case, profile: Profile) -> object:
    """A lock entry can hold one fix, whatever its hosts run."""
    recipe = repr(case.recipe)
    if profile.lock_key:
        return profile.lock_path, profile.lock_key, order.major(case.situation.version), recipe
    return profile.lock_path, profile.origins, case.kind, recipe


def _job(group: Group) -> Job:
    """Only the first host's variables are known yet."""
    return Job(job_name(group), [group.name], spec=state.read(Patient, group.name).spec)
