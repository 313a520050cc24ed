"""The parts of a host that one new runtime would fix: a home with its VMs, or a service on another Erlang."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

from ...module_utils._core import order, platform
from ...module_utils._core.rules import ELIXIR, RABBITMQ
from ...module_utils._core.tree import Recipe
from ...module_utils._otp.inspection.runtime import Origin
from ...module_utils._otp.methods.registry import PACKAGE
from ...module_utils._otp.model.options import BuildOptions
from .fixes import Fix, Situation
from .inventory import Managed, Node
from .report import Assessed, AuditedHost

RABBITMQ_UNIT = "rabbitmq-server.service"
_RABBITMQ_UNITS = (RABBITMQ_UNIT, "rabbitmq.service")


@dataclass(frozen=True)
class Case:
    host: AuditedHost
    runtimes: t.Sequence[Assessed]
    other_home: str | None = None  # Root also reads the homes of users, and a command reaches only one.
    is_foreign: bool = False  # It needs an adoption.

    @property
    def model(self) -> Managed | None:
        """The tree whose patches and build options carry over."""
        found = self.host.found
        return None if self.other_home or self.is_foreign else found.interrupted or found.active

    @property
    def recipe(self) -> Recipe:
        return (self.model and self.model.options) or {}

    @property
    def versions(self) -> list[str]:
        """Oldest first."""
        found = {one.exposure.release for one in self.runtimes} | {self.model and self.model.version}
        return sorted(filter(None, found), key=order.parts)

    @property
    def units(self) -> list[str]:
        units = {vm.unit for one in self.runtimes for vm in one.runtime.lasting_vms if vm.unit}
        if self.model and self.host.found.interrupted and self.host.found.managed_unit:  # It may be down.
            units.add(self.host.found.managed_unit)
        return sorted(units)

    @property
    def has_vms(self) -> bool:
        return any(one.runtime.lasting_vms for one in self.runtimes)

    def runs_rabbitmq(self, unit: str) -> bool:
        return runs_rabbitmq(unit, [vm for one in self.runtimes for vm in one.runtime.vms])

    @property
    def situation(self) -> Situation:
        version, found = self.versions[-1], self.host.found.dependents
        elixir = found.elixir.get(str(order.major(version))) or found.system_elixir
        dependents = [(RABBITMQ.name, found.rabbitmq), (ELIXIR.name, elixir)]
        releases = [one for one in found.releases if one["ours"] != self.is_foreign]
        borrowed = [(one["root"], *pair) for one in releases for pair in one["applications"].items()]
        return Situation(
            version,
            frozenset(BuildOptions.from_identity(self.recipe.get("build", {})).skip if self.recipe else ()),
            tuple((name, number) for name, number in dependents if number),
            tuple(sorted(borrowed)) if self.model or self.is_foreign else (),
        )

    @property
    def at_hand(self) -> list[Fix]:
        """What is active may only lack a restart."""
        return [fix_of(self.model)] if self.model else []

    @property
    def revisions(self) -> list[str]:
        return sorted({one.runtime.revision for one in self.runtimes if one.runtime.revision})

    @property
    def kind(self) -> tuple[object, ...]:
        """Equal for hosts of one platform that run the same thing."""
        host = self.host.found.platform
        offered = sorted(one.runtime.newer_revision or "" for one in self.runtimes)
        return host and platform.label(host), self.situation, *self.at_hand, *self.revisions, *set(offered) - {""}


def runs_rabbitmq(unit: str, vms: t.Iterable[Node]) -> bool:
    nodes = (vm.node or "" for vm in vms if vm.unit == unit)
    return unit in _RABBITMQ_UNITS or any(node.partition("@")[0] == "rabbit" for node in nodes)


def fix_of(tree: Managed) -> Fix:
    return Fix(tree.version, tree.revision if tree.method == PACKAGE else None, frozenset(tree.backports or ()))


def cases(host: AuditedHost) -> list[Case]:
    """Whether they fail or not. Containers, bundled releases and epmd are in none."""
    homes: dict[str | None, list[Assessed]] = {None: []} if host.found.interrupted else {}
    foreign = []
    for one in host.runtimes:
        runtime = one.runtime
        if not runtime.in_use or runtime.epmd or runtime.container or not one.exposure.release or is_held(one):
            continue
        if runtime.origin is Origin.OURS:
            homes.setdefault(None if runtime.home == host.home else runtime.home, []).append(one)
        elif runtime.origin is not Origin.RELEASE:
            foreign.append(Case(host, [one], is_foreign=True))
    return [*(Case(host, runtimes, home) for home, runtimes in homes.items()), *foreign]


def is_held(one: Assessed) -> bool:
    """Tell whether it runs beside the active runtime only for sessions that have leased it, or for oneshot VMs."""
    runtime = one.runtime
    is_leased = all(vm.session and vm.restart_needed is False for vm in runtime.lasting_vms)
    return bool(runtime.home and not runtime.active) and is_leased
