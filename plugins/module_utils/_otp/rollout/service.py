"""The service that a rollout restarts, as /proc and systemd show it."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import os
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.owners import User
from ..._core.rollout_record import Footprint
from ..._core.tree import Tree
from ..._host import privilege
from ..._host.home import Home
from ..inspection import packaging, procfs, relinked, relinks, services
from ..inspection.view import View
from ..inspection.vms import Vm
from ..model.reports import Health, Origin
from .commands import until_it_passes
from .recipe import ServiceRecipe
from .systemd import Unit

_T = t.TypeVar("_T")
_LISTENING = "0A"


def ports_of(found: t.Sequence[Vm]) -> set[int]:
    """Return the TCP ports on which these processes listen."""
    ports: set[int] = set()
    for vm in found:
        with contextlib.suppress(FileNotFoundError):  # It has ended.
            ports.update(as_user_of(vm.pid, functools.partial(_listening_ports, vm.pid)))
    return ports


def footprint_of(found: t.Sequence[Vm]) -> Footprint:
    ports = ports_of(found)
    lowest, highest = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    dynamic = {port for port in ports if lowest <= port <= highest}
    return Footprint(len(found), sorted(ports - dynamic), len(dynamic))


def as_user_of(pid: int, look: t.Callable[[], _T]) -> _T:
    """Call `look` as the process's user, if we are root. In a container root may be unable to read its details."""
    facts = os.stat(f"/proc/{pid}")
    is_another = os.geteuid() == 0 and facts.st_uid != 0
    return privilege.run_as(User.of(facts.st_uid)._replace(gid=facts.st_gid) if is_another else None, look)


def _listening_ports(pid: int) -> list[int]:
    sockets, ports = set(), []
    with contextlib.suppress(OSError):  # It may end at any time, as may each descriptor.
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                sockets.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as rows:
            for row in map(str.split, rows):
                if row[3] == _LISTENING and f"socket:[{row[9]}]" in sockets:
                    ports.append(int(row[1].rpartition(":")[2], 16))
    return ports


class StandIn(t.NamedTuple):
    """During an adoption: the Erlang that the service leaves, and the copy of it that is the way back."""

    root: str
    tree: Tree | None


class Expected(enum.Enum):
    """What a VM must run in order to count as being on a tree."""

    TREE = enum.auto()
    # These three are for a service whose releases are relinked.
    PATCHED = enum.auto()  # The tree, or an OTP of the release's own that is no older.
    AS_BUILT = enum.auto()  # The release's own boot files, on its own ERTS or else on the tree.
    AS_ON_DISK = enum.auto()  # The same, or the relink from which the release boots now.


@dataclass(frozen=True)
class Service:
    home: Home
    recipe: ServiceRecipe
    unit: Unit | None
    stand_in: StandIn | None = None
    missing: str | None = None  # the unit's name, on a new host that does not have it yet
    expects: Expected = Expected.TREE
    releases: t.Sequence[str] = ()  # The roots of the releases that it starts, if they are to be relinked.

    @classmethod
    def find(cls, home: Home, recipe: ServiceRecipe) -> Service:
        if not recipe.unit:
            return cls(home, recipe, None)
        if unit := Unit.load(recipe.unit):
            return cls(home, recipe, unit)
        # A VM may be the service under another name, and that must not pass for a new host.
        if running := [vm for vm in services.every_vm(home) if not vm.container]:
            raise BeamError(
                Code.NOT_FOUND,
                f"This host has no service {recipe.unit} that systemd could start, and runs other VMs: "
                f"{', '.join(sorted({label(vm) for vm in running}))}.",
                "Correct otp_rollout_service, or leave this host out. For a first install, use the role otp.",
            )
        return cls(home, ServiceRecipe(timeout=recipe.timeout), None, missing=recipe.unit)

    def reloaded(self) -> Service:
        """Its unit may have changed meanwhile."""
        return dataclasses.replace(self, unit=Unit.load(self.unit.name) or self.unit) if self.unit else self

    @property
    def name(self) -> str:
        return self.unit.name if self.unit else "The service"

    @property
    def restart_seconds(self) -> float:
        """Giving up before systemd does would restart a node in the middle of its recovery."""
        return max(self.recipe.timeout, self.unit.restart_limit if self.unit else 0)

    def vms(self) -> list[Vm]:
        return services.service_vms(self.home, self.unit.name if self.unit else None, self.releases)

    def on_replaced_files(self) -> list[Vm]:
        """Return its lasting VMs that run files which have been replaced since they started."""
        found = [vm for vm in self.vms() if vm.runs_replaced_files and vm.ours and not vm.in_job]
        return [vm for vm in services.mark_oneshots(found, [self.unit and self.unit.name]) if not vm.oneshot]

    def to_refresh(self) -> list[Vm]:
        return self.on_replaced_files() if self.recipe.refresh else []

    def within(self, seconds: float) -> Service:
        """Return this service with another timeout for its commands and waits."""
        return dataclasses.replace(self, recipe=dataclasses.replace(self.recipe, timeout=seconds))

    def tree_of(self, vm: Vm) -> Tree | None:
        if self.stand_in and not vm.ours and vm.runtime.root == self.stand_in.root:
            return self.stand_in.tree
        return Tree(self.home.root / "store" / os.path.basename(vm.tree)) if vm.tree else None

    def is_on(self, vm: Vm, tree: Tree) -> bool:
        """Tell whether a VM is as a turn to this tree leaves it."""
        on_tree = self.tree_of(vm) == tree
        if self.expects is Expected.TREE or vm.container:
            return on_tree
        on_tree_or_own = on_tree or self.is_bundled(vm)
        if self.expects is Expected.PATCHED:
            has_own_libraries = not packaging.tree_of(vm.runtime.root or "")
            return on_tree_or_own and not (has_own_libraries and relinked.is_behind(vm.runtime, tree))
        boot = os.path.realpath(procfs.Launch.of(vm.pid).boot or "/")
        active = relinks.active(View(), os.path.dirname(os.path.dirname(boot)))
        if active and self.expects is Expected.AS_ON_DISK:
            return boot == active.directory
        return on_tree_or_own and not relinks.is_relink(boot)

    @staticmethod
    def is_bundled(vm: Vm) -> bool:
        return bool(vm.container) or vm.runtime.origin is Origin.RELEASE

    def trees(self) -> list[Tree]:
        """The trees that its VMs run."""
        return [tree for vm in self.vms() if (tree := self.tree_of(vm))]

    def refuse_missing_programs(self) -> None:
        for purpose, command in self.recipe.commands():
            command.program(purpose)

    def refuse_unfit(self) -> list[str]:
        """Raise if a switch and a restart cannot upgrade this service. Returns warnings."""
        self.refuse_missing_programs()
        if not self.unit:
            return self._refuse_named_releases()
        if not self.recipe.restart and os.geteuid() != 0:
            raise BeamError(Code.NEEDS_ROOT, f"Only root can restart {self.name}.", "Use become (-b).")
        for vm in self.vms():
            if self.releases and not vm.container and (self.is_bundled(vm) or vm.runtime.root in self.releases):
                continue
            if self.is_bundled(vm):
                raise _bundled(self.name, vm, self.home)
            if not vm.ours and not (self.stand_in and vm.runtime.root == self.stand_in.root):
                raise BeamError(
                    Code.UNSUPPORTED,
                    f"{self.name} runs an Erlang ({vm.runtime.root or 'unreadable'}) from outside {self.home.root}.",
                    "Check otp_home. To move the service to our runtime, set otp_rollout_adopt=true.",
                )
        return []

    def refuse_unrestartable(self, why_needed: str) -> None:
        if not self.unit and not self.recipe.restart:
            raise BeamError(
                Code.INVALID_INPUT,
                f"{why_needed}, and nothing says how to restart the service.",
                "Set otp_rollout_service to its unit, or otp_rollout_restart to a command.",
            )

    def refuse_own_end(self) -> None:
        """Raise if this process is inside the service's unit, since the restart would end the turn half way."""
        if self.unit and procfs.unit(os.getpid()) == self.unit.name:
            raise BeamError(
                Code.UNSAFE,
                f"The rollout runs inside {self.name} and cannot leave it, so the restart would kill it.",
                "Use become (-b) on a host that runs D-Bus, or start the rollout from outside that unit.",
            )

    def restart(self) -> None:
        for command in self.recipe.restart:
            command.run("restart", self.restart_seconds)
        if self.unit and not self.recipe.restart:
            # A version that crashed in a loop has used up the unit's start limit, which would block the rollback.
            with contextlib.suppress(BeamError):  # systemd forgets a unit that is stopped and not enabled.
                self.unit.systemctl("reset-failed", self.restart_seconds)
            self.unit.systemctl("restart", self.restart_seconds)

    def wait_until_started(self) -> None:
        """Join the start that a killed run began."""
        if self.unit and self.unit.state == "activating":
            self.unit.systemctl("start", self.restart_seconds)

    def check_health(self, seconds: float) -> None:
        for command in self.recipe.health:
            command.run("health", seconds)

    def shortfall(self, before: Footprint) -> str | None:
        """Say what has not come back."""
        now = footprint_of(self.vms())
        if now.vms < before.vms:
            return f"{now.vms} of its {before.vms} VMs are running"
        if missing := sorted(set(before.ports) - set(now.ports)):
            return f"it no longer listens on port {', '.join(map(str, missing))}"
        if now.dynamic_ports < before.dynamic_ports:
            return f"it listens on {now.dynamic_ports} of its {before.dynamic_ports} ports in the dynamic range"
        return None

    def refuse_shortfall(self, expected: Footprint) -> None:
        if missing := self.shortfall(expected):
            raise BeamError(Code.UNHEALTHY, f"{self.name} is not back as it was: {missing}.", "Read its log.")

    def is_unhealthy(self) -> bool:
        """Whether a health command fails, at one try."""
        try:
            self.check_health(self.recipe.timeout)
        except BeamError as error:
            if error.code is not Code.COMMAND_FAILED:
                raise
            return True
        return False

    def health(self, probe: bool) -> Health:
        """Return the service's state. Only with `probe` is a health command run."""
        if self.vms():
            return Health.UNHEALTHY if probe and self.is_unhealthy() else Health.UP
        if self.unit or not self.recipe.restart:
            return Health.DOWN if self.unit and self.unit.is_crashing else Health.STOPPED
        # What a restart command manages may be serving from another Erlang. Only its health command can tell.
        if not (probe and self.recipe.health):
            return Health.UNHEALTHY
        return Health.DOWN if self.is_unhealthy() else Health.UP

    def refuse_down(self) -> None:
        """A unit that somebody has stopped, or that a new host lacks, is no objection, as in a rollout."""
        if self.vms():
            try:
                until_it_passes(self.check_health, self.recipe.timeout)
            except BeamError as error:
                raise BeamError(Code.UNHEALTHY, f"{self.name} is not healthy. {error.cause}", **error.details) from None
        elif self.unit.is_crashing if self.unit else self.recipe.restart:
            raise BeamError(Code.UNHEALTHY, f"{self.name} has no running VM.", "Read its log, and start it.")

    def confirm(self, tree: Tree, expected: bool) -> set[int]:
        """The pids of its VMs, if all run `tree`. With `expected`, there must be one."""
        found = self.vms()
        start = f"the script in {self.releases[0]}/bin" if self.releases else f"{self.home.root}/current"
        for vm in found:
            if not self.is_on(vm, tree):
                raise BeamError(
                    Code.UNHEALTHY,
                    f"The VM {label(vm)} runs {vm.tree or vm.runtime.root}, and not {tree.path}.",
                    f"The restart must stop it, and start it from {start}.",
                )
        if expected and not found and self.expects is not Expected.TREE:
            raise BeamError(Code.UNHEALTHY, f"{self.name} has no running VM after its restart.", "Read its log.")
        if expected and not found:
            raise BeamError(
                Code.UNHEALTHY,
                f"{self.name} has no running VM from {self.home.root} after its restart.",
                f"Read its log, and check that it starts {self.home.root}/current/bin/erl.",
            )
        return {vm.pid for vm in found}

    def _refuse_named_releases(self) -> list[str]:
        """Only its text says what a restart command restarts. It matters when no managed VM runs."""
        if not self.recipe.restart or self.vms():
            return []
        text = " ".join(self.recipe.restart_words)
        warnings = []
        for vm in services.every_vm(self.home):
            if vm.container or vm.runtime.origin is not Origin.RELEASE:
                continue
            if f"{vm.runtime.root}/" in text or (vm.unit and {vm.unit, vm.unit[: -len(".service")]} & {*text.split()}):
                raise _bundled(f"The VM {label(vm)}", vm, self.home)
            warnings.append(f"The release in {vm.runtime.root} bundles its own ERTS, so no rollout upgrades it.")
        return warnings


def label(vm: Vm) -> str:
    return vm.unit or vm.node or f"pid {vm.pid}"


def _bundled(name: str, vm: Vm, home: Home) -> BeamError:
    what = "container" if vm.container else "release"
    relink = " For a patch of the same major, otp_rollout_relink=true can point a Mix or relx release at our runtime."
    if os.path.lexists(home.root / "current"):
        relink += f" If it is rebuilt already and nothing uses {home.root}, remove that with otp_state: purged."
    return BeamError(
        Code.UNSUPPORTED,
        f"{name} is a {what} with a bundled ERTS, in {vm.runtime.root}, so no OTP on the host can upgrade it.",
        f"Build the {what} again on the new OTP, and deploy that.{'' if vm.container else relink}",
    )
