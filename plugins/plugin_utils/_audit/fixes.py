"""Choosing the version that fixes a host. Pure. The playbook `patch` and the audit's advice both ask here."""

from __future__ import annotations

import typing as t

from ...module_utils._core import order
from ...module_utils._core.rules import ELIXIR, RABBITMQ, Dependent
from .matching import Subject
from .report import Assessor

_MOST_ASKED = 8  # Each costs a question to every method.
_DEPENDENTS = {product.name: product for product in (RABBITMQ, ELIXIR)}


class Situation(t.NamedTuple):
    """What a fix must suit. Hosts in equal situations get the same one."""

    version: str  # the newest that is in use
    left_out: frozenset[str] = frozenset()  # the applications that its build options leave out
    dependents: tuple[tuple[str, str], ...] = ()  # the name and version of RabbitMQ and Elixir
    borrowed: tuple[tuple[str, str, str], ...] = ()  # a release's root, with an application and version that it boots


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
    for name, version in situation.dependents:
        product = _DEPENDENTS[name]
        # What already runs an OTP that it does not support must still get that major's security fixes.
        if not _unsupported(product, version, situation.version):
            yield from _unsupported(product, version, fix.version)
    applications = assessor.matcher.facts.releases.get(fix.version)
    for root, name, version in situation.borrowed if fix.version != situation.version else ():
        remedy = f"Build it again on OTP {fix.version}, and deploy the two together."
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
    fix = assessor.matcher.lowest_fix(running, assessor.open_findings(running))
    if assessor.matcher.assess(running).unmaintained == str(major):
        example = f", such as {fix}," if fix and order.major(fix) != major else ""
        return (
            f"OTP {major} gets no more fixes. Only another major{example} would help, and that is your decision: "
            "set otp_version, and run erlmcp.beam.rollout or erlmcp.beam.install."
        )
    return f"No release of OTP {major} passes the audit yet. To accept an advisory, add it to otp_audit_ignore."
