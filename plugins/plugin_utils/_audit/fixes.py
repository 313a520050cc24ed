"""Which parts of a host one new runtime would fix, and which version that is. Pure.

The playbook `patch` and the audit's advice both ask here.
"""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

from ...module_utils._core import order, platform
from ...module_utils._core.rules import ELIXIR, RABBITMQ, Dependent
from ...module_utils._core.tree import Recipe
from ...module_utils._otp.methods.registry import PACKAGE
from ...module_utils._otp.model.options import BuildOptions
from ...module_utils._otp.model.reports import Origin
from .inventory import Managed, Node
from .matching import Subject
from .report import Assessed, Assessor, AuditedHost

_MOST_ASKED = 8  # Each costs a question to every method.
_DEPENDENTS = {product.name: product for product in (RABBITMQ, ELIXIR)}
RABBITMQ_UNIT = "rabbitmq-server.service"
_RABBITMQ_UNITS = (RABBITMQ_UNIT, "rabbitmq.service")


class Situation(t.NamedTuple):
    """What a fix must suit. Hosts in equal situations get the same one."""

    version: str  # the newest that is in use
    left_out: frozenset[str] = frozenset()  # the applications that its build options leave out
    dependents: tuple[tuple[str, str], ...] = ()  # the name and version of RabbitMQ and Elixir
    borrowed: tuple[tuple[str, str, str], ...] = ()  # a release's root, with an application and version that it boots
    relinked: tuple[str, ...] = ()  # the roots of the releases that only another relink moves to a new runtime


class Fix(t.NamedTuple):
    version: str
    revision: str | None = None  # of a package
    backports: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.version} ({self.revision})" if self.revision else self.version


class Candidates(t.NamedTuple):
    fixes: list[Fix]  # best first
    why_none: str = ""


def candidates(
    assessor: Assessor, situations: t.Collection[Situation], at_hand: t.Sequence[Fix] = (), offer: Fix | None = None
) -> Candidates:
    """The versions that pass the audit and suit all the situations, which share a major.

    Those `at_hand` come first, in their order: they are installed or locked. Of the rest, the one with the fewest open
    advisories is best, and then the smallest step.
    """
    newest = max((one.version for one in situations), key=order.parts)
    major, left_out = order.major(newest), frozenset.intersection(*(one.left_out for one in situations))

    def subject(fix: Fix) -> Subject:
        return Subject(fix.version, left_out=left_out, backports=fix.backports)

    def rank(fix: Fix) -> tuple[int, tuple[int, ...]]:
        return len(assessor.open_findings(subject(fix))), order.parts(fix.version)

    later = [Fix(one) for one in assessor.matcher.releases_of(major) if order.parts(one) > order.parts(newest)]
    every = dict.fromkeys([*at_hand, *sorted([*later, *filter(None, [offer])], key=rank)])
    within = [
        fix for fix in every if order.major(fix.version) == major and order.parts(fix.version) >= order.parts(newest)
    ]
    passing = [fix for fix in within if assessor.passes(subject(fix))]
    if not passing:
        return Candidates([], _why_none_passes(assessor, Subject(newest, left_out=left_out)))
    objections = {fix: [said for one in situations for said in _objections(assessor, one, fix)] for fix in passing}
    suitable = [fix for fix in passing if not objections[fix]]
    return Candidates(suitable, "" if suitable else f"OTP {passing[0]} would fix it. {objections[passing[0]][0]}")


def is_no_worse(assessor: Assessor, situation: Situation, fix: Fix) -> bool:
    """Tell whether a later release suits the situation, and fails the audit only for what the one in use fails for."""
    running = Subject(situation.version, left_out=situation.left_out)
    later = Subject(fix.version, left_out=situation.left_out, backports=fix.backports)
    known = {finding.id for finding in assessor.failing_findings(running)}
    return (
        order.major(fix.version) == order.major(situation.version)
        and order.parts(fix.version) >= order.parts(situation.version)
        and all(finding.id in known for finding in assessor.failing_findings(later))
        and not any(_objections(assessor, situation, fix))
    )


def choose(fixes: t.Sequence[Fix], compiles: t.Callable[[Fix], bool | None]) -> Fix | None:
    """The best that needs no compile, or else the best that does. `compiles` gives None for what cannot be obtained."""
    compiled = None
    for number, fix in enumerate(fixes):
        if number < _MOST_ASKED or fix.revision:
            answer = compiles(fix)
            if answer is False:
                return fix
            compiled = compiled or (fix if answer else None)
    return compiled


def _objections(assessor: Assessor, situation: Situation, fix: Fix) -> t.Iterator[str]:
    if fix.version in assessor.excluded:
        yield "otp_exclude rules it out."
    for name, version in situation.dependents:
        product = _DEPENDENTS[name]
        # What already runs an OTP that it does not support must still get that major's security fixes.
        if not _unsupported(product, version, situation.version):
            yield from _unsupported(product, version, fix.version)
    applications = assessor.matcher.facts.releases.get(fix.version)
    relink = "Or set otp_rollout_relink=true"
    for root in situation.relinked if fix.version != situation.version else ():
        yield f"The release in {root} is relinked. Build it again on OTP {fix.version}. {relink} to relink it again."
    for root, name, version in situation.borrowed if fix.version != situation.version else ():
        remedy = f"Build it again on OTP {fix.version}, and deploy the two together. {relink} for its unit."
        if not applications:
            yield (
                f"The release in {root} has no ERTS of its own. No source lists the applications of OTP {fix.version}, "
                f"so patch does not know whether the release would boot on it. {remedy}"
            )
        elif applications.get(name) != version:
            yield f"The release in {root} has no ERTS of its own, and boots only with {name} {version}. {remedy}"


def _unsupported(product: Dependent, version: str, otp: str) -> list[str]:
    verdict = product.judge(version, otp)
    return [verdict.sentence] if verdict and verdict.unsupported else []


def _why_none_passes(assessor: Assessor, running: Subject) -> str:
    major = order.major(str(running.release))
    fix = assessor.matcher.lowest_fix(running, assessor.open_findings(running), assessor.excluded)
    if assessor.matcher.assess(running).unmaintained == str(major):
        example = f", such as {fix}," if fix and order.major(fix) != major else ""
        return (
            f"OTP {major} gets no more fixes. Only another major{example} would help, and that is your decision: "
            "set otp_version, and run erlmcp.beam.rollout or erlmcp.beam.install."
        )
    return f"No release of OTP {major} passes the audit yet. To accept an advisory, add it to otp_audit_ignore."


@dataclass(frozen=True)
class Case:
    host: AuditedHost
    runtimes: t.Sequence[Assessed]
    other_home: str | None = None  # Root also reads the homes of users, and a command reaches only one.
    is_foreign: bool = False  # It needs an adoption.
    relinks: bool = False  # The service's turn relinks its releases.
    has_restart: bool = False  # A command restarts the service, which may thus have no unit.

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

    @property
    def has_releases(self) -> bool:
        """Whether a built release decides which OTP the service boots."""
        has_own_otp = any(one.runtime.relinked or not one.runtime.home for one in self.runtimes if not self.is_foreign)
        return has_own_otp or bool(self.host.found.relinked) or any(map(self._is_restarted, self._borrowers))

    @property
    def _borrowers(self) -> list[t.Mapping[str, t.Any]]:
        return [one for one in self.host.found.dependents.releases if one["ours"] != self.is_foreign]

    def _is_restarted(self, release: t.Mapping[str, t.Any]) -> bool:
        return bool(release["in_unit"] or (release["running"] and self.has_restart))

    def runs_rabbitmq(self, unit: str) -> bool:
        return runs_rabbitmq(unit, [vm for one in self.runtimes for vm in one.runtime.vms])

    @property
    def situation(self) -> Situation:
        version, found = self.versions[-1], self.host.found.dependents
        elixir = found.elixir.get(str(order.major(version))) or found.system_elixir
        dependents = [(RABBITMQ.name, found.rabbitmq), (ELIXIR.name, elixir)]
        releases = [one for one in self._borrowers if not (self.relinks and self._is_restarted(one))]
        is_pinned = not (self.relinks or self.is_foreign or self.other_home)
        borrowed = [(one["root"], *pair) for one in releases for pair in one["applications"].items()]
        return Situation(
            version,
            frozenset(BuildOptions.from_identity(self.recipe.get("build", {})).skip if self.recipe else ()),
            tuple((name, number) for name, number in dependents if number),
            tuple(sorted(borrowed)) if self.model or self.is_foreign else (),
            tuple(one.root for one in self.host.found.relinked) if is_pinned else (),
        )

    @property
    def at_hand(self) -> list[Fix]:
        """What is active may only lack a restart."""
        return [fix_of(self.model)] if self.model else []

    @property
    def rebuilt(self) -> list[Fix]:
        """The versions that passing releases bring along. With one of these active, such a release needs no restart."""
        bundled = (one for one in self.runtimes if one.runtime.origin is Origin.RELEASE and not one.fails)
        return [Fix(one.exposure.release) for one in bundled if one.exposure.release]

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


def cases(host: AuditedHost, relinks: bool = False, has_restart: bool = False) -> list[Case]:
    """Group the runtimes in use, whether they fail or not.

    Containers and epmd are in no case. A release with its own ERTS is in one only if `relinks` is set.
    """
    homes: dict[str | None, list[Assessed]] = {None: []} if host.found.interrupted else {}
    foreign, bundled = [], []
    for one in host.runtimes:
        runtime = one.runtime
        if not runtime.in_use or runtime.epmd or runtime.container or not one.exposure.release or is_held(one):
            continue
        if runtime.origin is Origin.OURS:
            homes.setdefault(None if runtime.home == host.home else runtime.home, []).append(one)
        elif runtime.origin is Origin.RELEASE:
            bundled.append(one)
        else:
            foreign.append(Case(host, [one], is_foreign=True, relinks=relinks, has_restart=has_restart))
    if relinks and (joining := _joining(bundled, homes.get(None, []))):
        homes.setdefault(None, []).extend(joining)
    own = [Case(host, runtimes, home, False, relinks and not home, has_restart) for home, runtimes in homes.items()]
    return [*own, *foreign]


def _joining(bundled: t.Sequence[Assessed], own: t.Sequence[Assessed]) -> list[Assessed]:
    """Return the releases that a new runtime in the host's home can serve. A home has one major at a time.

    One that passes the audit joins only if it may be the service, since nothing else of the home runs.
    """
    wanted = [one for one in bundled if one.fails or not any(other.runtime.vms for other in own)]
    first = [*own, *sorted(wanted, key=lambda one: not one.fails)][:1]
    majors = {order.major(str(one.exposure.release)) for one in first}
    return [one for one in wanted if order.major(str(one.exposure.release)) in majors]


def is_held(one: Assessed) -> bool:
    """Tell whether it runs beside the active runtime only for sessions that have leased it, or for oneshot VMs."""
    runtime = one.runtime
    is_leased = all(vm.session and vm.restart_needed is False for vm in runtime.lasting_vms)
    return bool(runtime.home and not runtime.active) and is_leased
