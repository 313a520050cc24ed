"""What a rollout asks of one host, and the commands that take its service down and bring it back."""

from __future__ import annotations

import dataclasses
import shlex
import typing as t
from dataclasses import dataclass, field

from ..._core.errors import BeamError, Code
from ..model.reports import RelinkMode
from .commands import Command
from .rabbitmq import Alarms, Members, Quorum, Rebalance, Tool, classic_queues

COMMANDS = ("check", "drain", "restart", "health", "resume")


@dataclass(frozen=True)
class ServiceRecipe:
    unit: str | None = None
    timeout: float = 300
    check: t.Sequence[Command] = ()
    drain: t.Sequence[Command] = ()
    restart: t.Sequence[Command] = ()
    health: t.Sequence[Command] = ()
    resume: t.Sequence[Command] = ()
    # These must pass before the host goes down, whatever `check` is, since they prevent a loss.
    guards: t.Sequence[Command] = ()
    rejoined: t.Sequence[Command] = ()  # These must pass after the host is resumed.
    foresee: t.Callable[[float], list[str]] | None = None  # warnings of what a restart will interrupt
    conclude: t.Sequence[Command] = ()  # on one host, after the last turn
    refresh: bool = False  # Whether to restart VMs that have the right tree, if they run replaced files.

    @classmethod
    def of(
        cls,
        preset: str | None,
        unit: str | None,
        timeout: float,
        commands: t.Mapping[str, list[str]],
        max_down: int = 0,
    ) -> ServiceRecipe:
        """Combine a preset with the user's settings. `max_down` other members of the cluster may be down."""
        if not 0 < timeout < float("inf"):
            raise BeamError(Code.INVALID_INPUT, f"otp_rollout_timeout is {timeout:g}.", "Give seconds, more than 0.")
        base = PRESETS[preset](max_down) if preset else cls()
        given: dict[str, t.Any] = {purpose: [Command(argv)] for purpose, argv in commands.items() if argv}
        return dataclasses.replace(base, unit=(unit or "").strip() or base.unit, timeout=timeout, **given)

    @property
    def restart_words(self) -> list[str]:
        """The words of the restart command, which are all that tells what it restarts."""
        return [word for command in self.restart for word in command.argv]

    def commands(self) -> list[tuple[str, Command]]:
        return [(purpose, command) for purpose in COMMANDS for command in getattr(self, purpose)]


def _diagnostics(check: str) -> Tool:
    return Tool(["rabbitmq-diagnostics", "--quiet", check])


def _upgrade(step: str) -> Tool:
    return Tool(["rabbitmq-upgrade", "--quiet", step])


def _rabbitmq(max_down: int) -> ServiceRecipe:
    return ServiceRecipe(
        unit="rabbitmq-server.service",
        # A node with an alarm would fail the health checks on the old version too, and so could not be rolled back.
        # Quorum() names what is at risk. In older releases only the last command also covers the stream coordinator.
        check=[Alarms(), Quorum(), _upgrade("await_online_quorum_plus_one")],
        drain=[_upgrade("drain")],
        # Not check_port_connectivity: a node that is still drained has no listeners.
        health=[_diagnostics("check_running"), Alarms(own_only=True), _diagnostics("check_virtual_hosts")],
        resume=[_upgrade("revive")],
        guards=[Members(max_down=max_down, with_mirrors=True)],
        rejoined=[Members(max_down=max_down)],
        foresee=classic_queues,
        conclude=[Rebalance()],
    )


PRESETS = {"rabbitmq": _rabbitmq}


def argv_of(value: object) -> list[str]:
    """A command: a list, or one text, which is split as a shell would split it but is never given to one."""
    if isinstance(value, str):
        words = shlex.split(value)
        if {"|", "||", "&&", ";", "&", ">", ">>", "<"} & set(words):
            raise ValueError("no shell runs a command: write [sh, -c, '...']")
        return words
    if not isinstance(value, (list, tuple)) or any(isinstance(word, (list, dict)) for word in value):
        raise TypeError("a command is a list with one item for each argument")
    return [str(word).lower() if isinstance(word, bool) else str(word) for word in value]  # YAML reads [true] so.


@dataclass(frozen=True)
class RolloutRequest:
    step: str  # One of the functions in steps.py.

    # These are the role's variables.
    service: str | None = None
    preset: str | None = None
    timeout: float = 300
    adopt: bool = False
    refresh: bool = False
    relink: str = RelinkMode.OFF.value
    relink_trust: t.Sequence[str] = ()
    max_down: int = 0
    provide_packages: bool | None = None
    commands: t.Mapping[str, list[str]] = field(default_factory=dict)  # by their purposes
    has: t.Sequence[str] = ()  # the purposes for which the user's variables give a command, or a preset does
    waives: t.Sequence[str] = ()  # the purposes whose variables the user has set to an empty value

    # These say what to roll out. A tree that is not installed yet has no name.
    version: str | None = None
    tree: str | None = None
    consent: t.Mapping[str, t.Any] = field(default_factory=dict)  # the fields of a Consent

    claim: int | None = None  # The rollout's number. A newer rollout has a higher one.
    turn: str = ""  # A name for this step of this run. A repeated call with it attaches, and starts no second job.
    switches: bool = False  # For `inspect`: the run means to change this host's runtime.
    probes: bool = False  # For `inspect` and `plan`: run the health command once, to learn the service's state.
    only_if_down: bool = False  # For `roll`: it has its turn ahead of the others only because its service is down.
    time_left: float | None = None  # For `roll`: the seconds within which a live service may still be taken down.

    units: t.Sequence[str] = ()  # For `crashed`: those that other hosts run.

    # These are for `confirm`.
    pids: t.Sequence[int] = ()  # the service's VMs, as last seen
    must_stay: t.Mapping[str, t.Any] | None = None  # the fields of a Footprint
    pause: float = 0

    # These are for `roll_back`.
    previous: str = ""
    cause: str = ""

    @property
    def recipe(self) -> ServiceRecipe:
        recipe = ServiceRecipe.of(self.preset, self.service, self.timeout, self.commands, self.max_down)
        return dataclasses.replace(recipe, refresh=self.refresh)
