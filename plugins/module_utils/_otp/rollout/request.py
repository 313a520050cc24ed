"""What the controller asks of one host in a rollout: the module's option `request`."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass, field

from .recipe import ServiceRecipe


@dataclass(frozen=True)
class RolloutRequest:
    step: str  # One of the functions in steps.py.

    # These are the role's variables.
    service: str | None = None
    preset: str | None = None
    timeout: float = 300
    adopt: bool = False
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
        return ServiceRecipe.of(self.preset, self.service, self.timeout, self.commands, self.max_down)
