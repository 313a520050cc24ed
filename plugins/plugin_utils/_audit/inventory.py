"""What `otp_info` found on a host: its runtimes, its releases, its service, and any unfinished turn of a rollout.

The service of such a host may be drained or stopped, whatever its runtime is, so both playbooks fail it.
"""

from __future__ import annotations

import enum
import os
import shlex
import typing as t
from dataclasses import dataclass, field, replace

from ...module_utils._core.platform import Platform
from ...module_utils._core.rollout_record import Phase
from ...module_utils._core.store import Release
from ...module_utils._core.tree import Name, Recipe
from ...module_utils._otp.inspection import packaging
from ...module_utils._otp.model.reports import Origin, ReleaseKind, ServiceState
from .matching import Subject
from .package_matching import Package
from .settings import AuditPolicy

_SAME_RUN = "the same rollout, site.yml or erlmcp.beam.patch again, with the same variables"


class UnfinishedTurn(t.NamedTuple):
    version: str  # The OTP that the rollout was moving the host to.
    phase: Phase
    under_way: bool | None  # Whether the host is still working on it. None if the user who read the host cannot tell.

    @classmethod
    def parse(cls, rollout: t.Mapping[str, t.Any]) -> UnfinishedTurn | None:
        """Read the `rollout` that otp_info returns. None means that no turn is unfinished."""
        if not rollout.get("interrupted"):
            return None
        version = Name.parse(os.path.basename(rollout["interrupted"])).version
        return cls(version, Phase(rollout["phase"]), rollout["under_way"])

    def as_json(self) -> dict[str, object]:
        return {**self._asdict(), "phase": self.phase.value}

    @property
    def summary(self) -> str:
        """A few words for a table."""
        return f"{self._step} {'under way' if self.under_way else 'unfinished'}"

    @property
    def advice(self) -> str:
        """What happened, and what to run."""
        if self.under_way:
            return f"The host is still working on its {self._step}. Wait, then run this again."
        if self.under_way is None:
            return (
                f"The {self._step} has not finished, so the service may be drained or down. Run this with -b to see "
                f"whether the host is still working on it. If it is not, run {_SAME_RUN}."
            )
        ended = "failed or was interrupted" if self.phase is Phase.ROLLING_BACK else "was interrupted"
        return f"The {self._step} {ended}, so the service may be drained or down. To finish it, run {_SAME_RUN}."

    @property
    def _step(self) -> str:
        return f"{'rollback from' if self.phase is Phase.ROLLING_BACK else 'rollout to'} OTP {self.version}"


class Use(enum.Enum):
    RUNNING = "running"
    ACTIVE = "active"  # It is what would run next: `current` points to it, or it is the service's release.
    INACTIVE = "inactive"
    ON_DISK = "on disk"  # Unmanaged, and not running.


class Node(t.NamedTuple):
    """A running VM."""

    pid: int
    user: str | None
    unit: str | None
    node: str | None
    restart_needed: bool | None
    session: str | None = None
    oneshot: bool = False  # It ends by itself, as a timer's escript does. It is no service, and nobody restarts it.

    @property
    def label(self) -> str:
        return self.unit or self.node or f"pid {self.pid}"


@dataclass
class Deployed:
    """A runtime on a host, with the VMs that run it."""

    root: str | None
    version: str | None
    applications: dict[str, str] | None
    origin: Origin
    revision: str | None
    backports: list[str] | None
    container: bool
    changelog_cut: bool = False
    newer_revision: str | None = None
    digest: str | None = None  # of a managed tree
    active: bool = False
    vms: list[Node] = field(default_factory=list)
    relinked: bool = False  # It is a release that boots one of our trees.
    relink_undone: bool = False  # It is the OTP that a deploy has brought in a relink's place.
    epmd: bool = False  # Only its epmd runs, and that is what `vms` has.

    @classmethod
    def parse(cls, found: t.Mapping[str, t.Any]) -> Deployed:
        applications, backports = found["applications"], found["backports"]
        return cls(
            found["root"],
            found["version"],
            None if applications is None else dict(applications),
            Origin(found["origin"]),
            found["revision"],
            None if backports is None else list(backports),
            bool(found.get("container")),
            bool(found.get("changelog_cut")),
            relinked=bool(found.get("relinked")),
        )

    @property
    def use(self) -> Use:
        if self.vms:
            return Use.RUNNING
        if self.active:
            return Use.ACTIVE
        return Use.INACTIVE if self.origin is Origin.OURS else Use.ON_DISK

    @property
    def home(self) -> str | None:
        """For a managed tree, the home that has it."""
        tree = packaging.tree_of(self.root) if self.root and self.origin is Origin.OURS else None
        return os.path.dirname(os.path.dirname(tree)) if tree else None

    @property
    def lasting_vms(self) -> list[Node]:
        """Those that keep running this runtime until somebody restarts them."""
        return [vm for vm in self.vms if not vm.oneshot]

    @property
    def in_use(self) -> bool:
        return self.use in (Use.RUNNING, Use.ACTIVE)

    @property
    def subject(self) -> Subject:
        # ** marks a system with applications of several releases, which only their own versions describe.
        release = self.version.removesuffix("**") if self.version else None
        applications = None if self.applications is None else tuple(sorted(self.applications.items()))
        return Subject(release, applications, backports=frozenset(self.backports or ()), epmd=self.epmd)


@dataclass(frozen=True)
class DeployedRelease:
    """A release, or another set of applications that are not OTP's, with the VMs that run it."""

    kind: ReleaseKind
    name: str | None
    version: str | None
    root: str
    container: bool
    complete: bool  # If not, its files have been replaced under its VMs, and `packages` lacks some.
    packages: tuple[Package, ...]
    vms: tuple[Node, ...] = ()

    @classmethod
    def parse(cls, found: t.Mapping[str, t.Any], vms: t.Iterable[Node]) -> DeployedRelease:
        fixed = {deb: frozenset(map(str, ids)) for deb, ids in found["backports"].items()}
        packages = tuple(
            Package(one["name"], one["version"], tuple(one["namespaces"]), fixed.get(one["deb"], frozenset()))
            for one in found["packages"]
        )
        plain = (found[key] for key in ("name", "version", "root", "container", "complete"))
        name, version, root, container, complete = plain
        running = tuple(vm for vm in vms if vm.pid in found["pids"])
        return cls(ReleaseKind(found["kind"]), name, version, root, container, complete, packages, running)

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.name, self.version])) if self.name else self.root

    @property
    def in_use(self) -> bool:
        return bool(self.vms)

    @property
    def use(self) -> Use:
        return Use.RUNNING if self.vms else Use.ON_DISK

    def runs_on(self, runtime: Deployed) -> bool:
        if self.vms:
            return not runtime.epmd and any(vm in runtime.vms for vm in self.vms)
        return not runtime.container and not runtime.epmd and self.root in (runtime.root, f"{runtime.root}/lib")


class Dependents(t.NamedTuple):
    """What another version of OTP would have to suit."""

    rabbitmq: str | None = None
    system_elixir: str | None = None
    elixir: t.Mapping[str, str] = {}  # the managed one, by OTP major
    releases: t.Sequence[t.Mapping[str, t.Any]] = ()  # each with its `root`, and the `applications` that it borrows


class Relinked(t.NamedTuple):
    """A release that the service would start, on a host that has had a relink."""

    root: str
    version: str | None  # of the OTP to which it is relinked. None if a deploy has undone that.
    can_boot: bool


class Managed(t.NamedTuple):
    """A tree in the home."""

    tree: str
    version: str
    method: str | None
    revision: str | None
    backports: list[str] | None
    options: Recipe | None
    patch_texts: list[str] | None
    digest: str | None
    active: bool


@dataclass
class Surveyed:
    name: str
    home: str | None = None
    runtimes: list[Deployed] = field(default_factory=list)
    releases: list[DeployedRelease] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # Why the list may be incomplete. Each fails the audit.
    unreachable: bool = False
    vms_known: bool = True  # False if a VM runs on a system with no /proc, where no privilege would help.
    platform: Platform | None = None
    dependents: Dependents = field(default_factory=Dependents)
    trees: list[Managed] = field(default_factory=list)
    managed_unit: str | None = None  # that rollouts have restarted
    interrupted: Managed | None = None  # the tree that an unfinished rollout is moving to
    unfinished_turn: UnfinishedTurn | None = None
    policy: AuditPolicy = field(default_factory=AuditPolicy)
    rolled_back: frozenset[Release] = frozenset()
    from_lock: bool = False  # A lock file or a bundle made the active runtime active.
    is_managed: bool = False  # Rollouts manage a service here, with or without a unit.
    service_state: ServiceState | None = None  # of the unit that its variables name, or else of the managed service
    service_unit: str | None = None  # The full name of the unit that the state is about.
    relinks: list[Relinked] = field(default_factory=list)
    read_at: float | None = field(default=None, compare=False)  # In seconds since the epoch.

    @property
    def active(self) -> Managed | None:
        return next((tree for tree in self.trees if tree.active), None)

    @property
    def is_down(self) -> bool:
        return self.service_state is ServiceState.DOWN

    @property
    def relinked(self) -> list[Relinked]:
        return [one for one in self.relinks if one.version]

    @property
    def unbootable(self) -> list[str]:
        """The roots of the releases that the service's next start would fail on."""
        return [one.root for one in self.relinks if not one.can_boot]

    @property
    def service_advice(self) -> str | None:
        """Say what is wrong with the service whatever its runtime is, if anything, and what to do."""
        if self.unbootable and not self.unfinished_turn:
            return (
                f"The release in {self.unbootable[0]} cannot boot. A deploy has undone its relink, or the runtime "
                "that it was relinked to is gone. Run erlmcp.beam.patch with otp_rollout_relink=true, or deploy a "
                "build for the active OTP."
            )
        if self.unfinished_turn or not self.is_down:
            return self.unfinished_turn.advice if self.unfinished_turn else None
        if self.service_unit:
            unit = shlex.quote(self.service_unit)
            return (
                f"The service {self.service_unit} is down. Read its log with `journalctl -u {unit}`, and start it. "
                f"If it is meant to be off, run `systemctl reset-failed {unit}` and `systemctl stop {unit}`."
            )
        return (
            "The service that rollouts manage is down: it has no running VM. Start it. If it is gone for good, remove "
            f"{self.home}/service.json and {self.home}/run/rollout-claim."
        )

    def service_as_json(self) -> dict[str, object] | None:
        state = self.service_state
        return {"unit": self.service_unit, "state": state.value, "managed": self.is_managed} if state else None

    @classmethod
    def parse(cls, name: str, info: t.Mapping[str, t.Any]) -> Surveyed:
        if "installs" not in info:
            cause = " ".join(str(info.get("msg") or "it gave no answer").split())
            is_lost = bool(info.get("unreachable"))
            return cls(name, problems=[f"unreachable: {cause}" if is_lost else cause], unreachable=is_lost)
        host = cls(name, info["home"], problems=list(info["unseen"]), vms_known=info["vms"] is not None)
        host.platform, host.dependents = info["platform"], Dependents(**info["dependents"])
        host.trees = [Managed(*map(install.get, Managed._fields)) for install in info["installs"]]
        rollout = info["rollout"]
        host.managed_unit, host.is_managed = rollout["unit"], bool(rollout.get("managed"))
        host.service_state = ServiceState(rollout["service_state"]) if rollout.get("service_state") else None
        host.service_unit, host.from_lock = rollout.get("service_unit"), bool(info.get("from_lock"))
        host.rolled_back = frozenset(Release(**one) for one in info.get("rolled_back", ()))
        host.relinks = [Relinked(**one) for one in info.get("relinks", ())]
        host.interrupted = next((tree for tree in host.trees if tree.tree == rollout["interrupted"]), None)
        host.unfinished_turn = UnfinishedTurn.parse(rollout)
        known: dict[object, Deployed] = {}

        def add(found: t.Mapping[str, t.Any]) -> Deployed:
            one = Deployed.parse(found)
            # A VM whose files were replaced has the same root as the new files, and is not the same runtime.
            return known.setdefault((one.root, one.container, one.revision, one.subject, one.relinked), one)

        for found in [*info["installs"], *info["runtimes"]]:
            runtime = add(found)
            runtime.active = runtime.active or bool(found.get("active"))
            runtime.digest = runtime.digest or found.get("digest")
            runtime.newer_revision = runtime.newer_revision or found.get("newer_revision")
        for vm in info["vms"] or ():
            add(vm).vms.append(Node(*(vm[key] for key in Node._fields)))
        runtimes = list(known.values())
        for runtime in runtimes:
            runtime.relink_undone = any(one.root == runtime.root and not one.version for one in host.relinks)
        nodes = [vm for one in runtimes for vm in one.vms]
        host.releases = [DeployedRelease.parse(found, nodes) for found in info.get("releases", ())]
        in_use = {(one.root, one.container, one.version) for one in runtimes if one.in_use}
        for daemon in info.get("epmd") or ():
            epmd = replace(Deployed.parse(daemon), vms=[Node(*(daemon[key] for key in Node._fields))], epmd=True)
            # One that runs the files of a runtime in use is judged with that runtime.
            if daemon["restart_needed"] or (epmd.root, epmd.container, epmd.version) not in in_use:
                runtimes.append(epmd)
        host.runtimes = sorted(runtimes, key=lambda runtime: list(Use).index(runtime.use))
        return host
