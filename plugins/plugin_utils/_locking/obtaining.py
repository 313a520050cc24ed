"""Having one host obtain a runtime, without activating it, and making that a lock entry with its artifact.

playbooks/tasks/obtain.yml runs these steps around the role. If a host fails, the next round tries another.
"""

from __future__ import annotations

import tempfile
import typing as t
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.tree import MIRROR_URL
from ...module_utils._host.change import Result
from ...module_utils._host.urls import is_public
from ...module_utils._otp.methods.registry import CONDA, IMAGE, PACKAGE, SOURCE
from ...module_utils._otp.model.images import ImageName
from ...module_utils._otp.model.pins import SOURCE_URL
from ...module_utils._otp.model.provenance import Provenance
from .._artifacts import collect
from .._lockfile.entries import LockedRuntime
from .._play.shared import SharedState, run_dir
from .._remote import Remote, Variables
from .._role import caches, inputs, ready, resolving
from .._role.context import RoleContext, Target
from .._role.spec import InstallSpec

_MOST_HOSTS = 3  # that try one job


@dataclass
class Job:
    name: str = ""
    hosts: t.Sequence[str] = ()  # in the order in which they try
    platform: Platform | None = None
    version: str | None = None
    latest: bool = False
    locked: LockedRuntime | None = None
    spec: InstallSpec | None = None  # in place of the hosts' variables
    previous: LockedRuntime | None = None  # It stays unless there is something newer.
    entry: LockedRuntime | None = None  # the outcome
    pending: bool = False  # In check mode: a real run would obtain it.
    failures: list[str] = field(default_factory=list)

    @property
    def failure(self) -> str:
        return " ".join(self.failures) or f"{', '.join(self.hosts[:_MOST_HOSTS])} could not be reached."


@dataclass
class _Assignment:
    job: str


def assign(jobs: t.Sequence[Job]) -> Result:
    """Returns the `hosts` that may have to work, and the `rounds`."""
    for job in jobs:
        _shared().save(job.name, job)
        for host in job.hosts[:_MOST_HOSTS]:
            _shared().save(host, _Assignment(job.name))
    rounds = min(_MOST_HOSTS, max((len(job.hosts) for job in jobs), default=0))
    return {"hosts": [host for job in jobs for host in job.hosts[:_MOST_HOSTS]], "rounds": list(range(rounds))}


def outcome_of(name: str) -> Job | None:
    return _shared().read(Job, name)


def prepare(remote: Remote, args: Variables) -> Result:
    """The result says whether this host is to `obtain` the runtime in this round."""
    name = str(remote.task_vars["inventory_hostname"])
    job = _job_of(name)
    if job.entry or job.pending or job.hosts.index(name) != int(args["round"]):
        return {"obtain": False}
    spec = replace(job.spec or inputs.from_variables(remote), lock_file=None, bundle=None, locked=job.locked)
    spec = (spec.for_lock(job.version, job.latest) if job.version else spec).only_obtain()
    newer = _newer_than(RoleContext.of(remote, spec=spec), job) if job.previous else spec
    with _shared().changing(Job, job.name) as saved:
        saved.entry = job.previous if newer is None else None
        saved.pending = newer is not None and remote.check_mode
    return {"obtain": newer is not None and not remote.check_mode, "spec": inputs.hand_over(remote, newer or spec)}


def record(remote: Remote, args: Variables) -> Result:
    """Bring the runtime that the role has installed into the cache."""
    context, installed = RoleContext.of(remote), args["installed"]
    context.target = Target(installed["version"])
    entry = _pin_conda(context, installed) if installed["method"] == CONDA else _store(context, installed)
    with _shared().changing(Job, _job_of(context.name).name) as job:
        job.entry = entry
    return {}


def note_failure(remote: Remote, args: Variables) -> Result:
    name = str(remote.task_vars["inventory_hostname"])
    with _shared().changing(Job, _job_of(name).name) as job:
        job.failures.append(f"On {name}: {args['failure'].get('msg')}")
    return {}


def _newer_than(context: RoleContext, job: Job) -> InstallSpec | None:
    """The spec that gets what is newer than the locked runtime. None if nothing is."""
    spec, locked = context.spec, t.cast("LockedRuntime", job.previous)
    context.target = Target(locked.version)
    target = resolving.resolved(context, spec.version, locked.version)
    if target.version != locked.version:
        return spec.for_lock(target.version, job.latest)
    context.target = Target(locked.version, platform=job.platform)
    if locked.method in (PACKAGE, CONDA):
        is_outdated = ready.offers_newer(context, locked.method, locked.revision)
    elif locked.method == IMAGE and target.image:
        is_outdated = ImageName.parse(target.image).digest != locked.revision
    else:
        is_outdated = bool(target.git_commit) and locked.checksum != f"git:{target.git_commit}"
    return spec.for_lock(locked.version, job.latest).with_methods([locked.method]) if is_outdated else None


def _store(context: RoleContext, installed: Result) -> LockedRuntime:
    arguments = {**context.spec.directories.arguments(), **context.request_arguments(), "digest": installed["digest"]}
    if context.spec.git_ref:  # The digest names the tree, and so its commit.
        arguments["git_commit"] = str(_install_of(context, installed)["source"]).removeprefix("git:")
    with tempfile.TemporaryDirectory(dir=run_dir()) as scratch:
        path = Path(scratch, "artifact")
        packed = collect(context.remote, arguments, path)
        if packed["unmovable"]:
            cause = f"{packed['unmovable'][0]} holds the install's path, so this OTP has another digest in each home."
            raise BeamError(Code.UNSUPPORTED, cause, "Change the patch or the source that puts it there.")
        entry = _entry(context, installed, Provenance(**packed["provenance"]))._replace(artifact=packed["checksum"])
        caches.for_locks(context).store(entry, path)
    return entry


def _pin_conda(context: RoleContext, installed: Result) -> LockedRuntime:
    context.warn(
        f"conda's OTP {installed['version']} cannot be moved, so the lock pins the checksum of its erlang package. "
        "Each host gets that from conda-forge, with libraries that are not pinned, and it cannot go into a bundle."
    )
    revision = _install_of(context, installed)["revision"]
    return _entry(context, installed, Provenance(CONDA, "conda-forge", installed["digest"], revision))


def _install_of(context: RoleContext, installed: Result) -> Result:
    info = context.remote.call("otp_info", **context.spec.directories.arguments())
    return next(install for install in info["installs"] if install["tree"] == installed["tree"])


def _entry(context: RoleContext, installed: Result, provenance: Provenance) -> LockedRuntime:
    facts = (fact or "" for fact in (provenance.url, provenance.checksum, provenance.revision))
    entry = LockedRuntime(installed["version"], provenance.method, installed["digest"], *facts)
    return entry._replace(origin=_origin(context, entry))


def _origin(context: RoleContext, entry: LockedRuntime) -> str:
    """An address that the user gave may hold a token, so the name of its variable stands for it."""
    spec = context.spec
    if entry.method != SOURCE:
        return entry.url_variable if entry.origin.startswith(MIRROR_URL) else entry.origin
    if spec.source_file and not spec.git_ref:
        return "otp_source_file"
    url = str(context.access.git_url) if spec.git_ref else next(iter(context.access.source_url), SOURCE_URL)
    return url.replace("{version}", entry.version) if is_public(url) else entry.url_variable


def _job_of(host: str) -> Job:
    assignment = t.cast("_Assignment", _shared().read(_Assignment, host))
    return t.cast("Job", outcome_of(assignment.job))


def _shared() -> SharedState:
    """Not the play's, since the playbook `patch` has several."""
    return SharedState(run_dir() / "obtaining")
