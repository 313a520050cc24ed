"""The audit of a fleet: each runtime's exposure, and the verdict on each host."""

from __future__ import annotations

import datetime
import functools
import re
import typing as t
from dataclasses import dataclass, replace

from ...module_utils._core import order
from ...module_utils._core.versions import NOTHING_EXCLUDED, Excluded
from . import scores
from .facts import DEFAULT_MAX_AGE, worst_of
from .inventory import Deployed, Surveyed, UnfinishedTurn
from .matching import Exposure, Finding, Matcher, Subject
from .package_matching import PackageFinding, PackageMatcher
from .package_report import AssessedRelease, PackageAssessor
from .settings import AuditPolicy, Ignore
from .sources import Gathered
from .table import OLDER

# The id of an exception that accepts a major or a release which no source covers.
_VERSION_ID = re.compile(r"OTP-\d\d(\.\d+)*(-.+)?", re.ASCII)


class Judgement(t.NamedTuple):
    """A host's verdict, which the step `judge` turns into the result of its last task."""

    why_failed: str


@dataclass(frozen=True)
class Assessed:
    runtime: Deployed
    exposure: Exposure
    open: tuple[Finding, ...]  # The exposure's findings, less the ignored ones.
    ignored: tuple[Finding, ...]
    fixed_in: str | None
    exposed: bool  # It is in use, with an advisory that is scored at or over the limit.
    doubtful: bool  # It is in use, and may have such an advisory: the data does not cover it, or has no score.

    @property
    def fails(self) -> bool:
        return self.exposed or self.doubtful

    @property
    def worst(self) -> float | None:
        return worst_of(self.open)

    @property
    def is_covered(self) -> bool:
        return self.exposure.covered

    @property
    def version(self) -> str:
        if self.runtime.version or not self.exposure.release:
            return self.runtime.version or "unknown"
        return f"{self.exposure.release}?"


@dataclass(frozen=True)
class AuditedHost:
    found: Surveyed
    runtimes: list[Assessed]
    problems: list[str]
    doubtful: bool  # As for a runtime; or its VMs are unknown.
    staleness: str | None  # Why the data is too old to pass this host, if it is.
    ignores: t.Mapping[str, Ignore]  # Its exceptions that still apply, by the sources' id in upper case.
    releases: t.Sequence[AssessedRelease] = ()
    package_staleness: str | None = None  # As `staleness`, if a release runs.

    @property
    def stale(self) -> bool:
        return self.staleness is not None

    @property
    def policy(self) -> AuditPolicy:
        return self.found.policy

    @property
    def name(self) -> str:
        return self.found.name

    @property
    def home(self) -> str | None:
        return self.found.home

    @property
    def vms_known(self) -> bool:
        return self.found.vms_known

    @property
    def unfinished_turn(self) -> UnfinishedTurn | None:
        return self.found.unfinished_turn

    @property
    def status(self) -> str:
        """Of what is running or active, unless the host could not be read."""
        if self.problems:
            return "unreadable"
        if self.open or self.open_in_packages:
            return "exposed"
        if self.is_otp_uncovered or self.are_packages_uncovered:
            return "not_covered"
        if self.unfinished_turn:
            return "unfinished"
        if self.found.is_down or self.found.unbootable:
            return "down"
        return "clean" if self.in_use else "unused"

    @property
    def in_use(self) -> list[Assessed]:
        """The runtimes that are running or active."""
        return [one for one in self.runtimes if one.runtime.in_use]

    @property
    def open(self) -> list[Finding]:
        """The open advisories of the runtimes in use."""
        return [finding for one in self.in_use for finding in one.open]

    @property
    def open_in_packages(self) -> list[PackageFinding]:
        return [finding for one in self.running_releases for finding in one.open]

    @property
    def running_releases(self) -> list[AssessedRelease]:
        return [one for one in self.releases if one.release.in_use]

    @property
    def is_otp_uncovered(self) -> bool:
        exposures = [one.exposure for one in self.in_use]
        return self.stale or not self.vms_known or any(not one.covered or one.unassessed for one in exposures)

    @property
    def are_packages_uncovered(self) -> bool:
        is_stale = self.package_staleness is not None
        return is_stale or any(not one.is_covered or one.judged.unassessed for one in self.running_releases)

    @property
    def fails(self) -> bool:
        return self.fails_without_packages or self.packages_fail

    @property
    def packages_fail(self) -> bool:
        is_stale = self.package_staleness is not None and self.policy.packages_fail_on is not None
        return is_stale or any(one.fails for one in self.releases)

    @property
    def fails_without_packages(self) -> bool:
        """This is what `patch` judges by, since only a new build fixes a package."""
        is_exposed = any(one.exposed for one in self.runtimes)
        has_trouble = bool(self.problems or self.unfinished_turn) or self.found.is_down or bool(self.found.unbootable)
        return has_trouble or self.stale or self.doubtful or is_exposed


@dataclass(frozen=True)
class Audit:
    hosts: list[AuditedHost]
    data: Gathered
    warnings: list[str]
    made_at: datetime.datetime
    package_data: Gathered | None = None  # None if no host has a release.

    @classmethod
    def of(
        cls, hosts: t.Iterable[Surveyed], data: Gathered, now: datetime.datetime, package_data: Gathered | None = None
    ) -> Audit:
        """Judge each host by its own policy. `now` says which exceptions have expired."""
        surveyed, datasets = list(hosts), list(filter(None, [data, package_data]))
        warnings = [warning for one in datasets for warning in one.warnings]
        judges = {}
        for policy in dict.fromkeys(host.policy for host in surveyed):
            judges[policy] = _Judge(policy, data, package_data, now.date())
            warnings += judges[policy].warnings()
        audited = [judges[host.policy].host(host) for host in surveyed]
        judged = {one.judged for host in audited for one in host.releases}
        unscored = {finding.id for one in judged for finding in one.open if finding.score is None}
        if package_data and not scores.HAS_LIBRARY and any(map(package_data.package_matcher.lacks_a_score, unscored)):
            warnings.append(scores.MISSING_LIBRARY)
        return cls(audited, data, list(dict.fromkeys(warnings)), now, package_data)

    def assessor(self, host: AuditedHost) -> Assessor:
        """Return what judges other versions by this host's policy. Hosts with equal policies get the same object."""
        return _assessor(self.data.matcher, host.policy.with_a_limit().for_otp(), self.made_at.date())

    @property
    def timestamp(self) -> str:
        return self.made_at.strftime("%Y-%m-%dT%H:%M:%SZ")


class _Judge:
    """Judges whole hosts by one policy."""

    def __init__(
        self, policy: AuditPolicy, data: Gathered, package_data: Gathered | None, today: datetime.date
    ) -> None:
        self._policy, self._data, self._today = policy, data, today
        # With no record at all, packages are not covered, and the age of nothing is beside the point.
        self._package_data = package_data if package_data and package_data.facts.packages.claims else None
        self._matcher: PackageMatcher = (self._package_data or data).package_matcher
        self._otp = _assessor(data.matcher, policy.for_otp(), today)
        ignores = _applying(policy.ignore, self._matcher.ids_of, today)
        self._packages = PackageAssessor(self._matcher, ignores, policy.packages_fail_on)
        self._staleness = data.staleness(policy.max_age, policy.max_outage)
        self._package_staleness = None
        if self._package_data:
            self._package_staleness = self._package_data.staleness(policy.max_age, policy.max_outage)

    def host(self, host: Surveyed) -> AuditedHost:
        audited = self._otp.host(host, self._staleness)
        if not host.releases:
            return audited
        staleness = self._package_staleness if any(one.in_use for one in host.releases) else None
        releases = [self._packages.release(one) for one in host.releases]
        return replace(audited, releases=releases, package_staleness=staleness)

    def warnings(self) -> list[str]:
        """Return a warning for each exception that does nothing, and for old data that the policy accepts."""
        facts, exceptions, warnings = self._data.facts, self._policy.ignore, []

        def ids_of(name: str) -> set[str]:
            return facts.ids_of(name) | self._matcher.ids_of(name)

        known = {claim.id.upper() for claim in (*facts.claims, *OLDER)}
        applying = _applying(exceptions, ids_of, self._today)
        for one in exceptions:
            is_known = ids_of(one.id) & known or self._matcher.ids_of(one.id) or _VERSION_ID.fullmatch(one.id.upper())
            if not is_known:
                subjects = "OTP or of a Hex package" if self._package_data else "OTP"
                warnings.append(
                    f"No source knows {one.id} as an advisory of {subjects}, so that exception does nothing. In "
                    "otp_audit_ignore, write the id that the audit's JSON or page shows, such as CVE-2025-4748."
                )
            elif not ids_of(one.id) & applying.keys():
                warnings.append(
                    f"The exception for {one.id} expired on {one.expires}, so it counts again. Review otp_audit_ignore."
                )
        for data in filter(None, [self._data, self._package_data]):
            if self._policy.max_age is None and data.is_older_than(DEFAULT_MAX_AGE):
                warnings.append(
                    f"Stale data. {data.describe()} It lacks newer advisories, and the patches that fix them."
                )
        return warnings


@functools.lru_cache(maxsize=256)
def _assessor(matcher: Matcher, policy: AuditPolicy, today: datetime.date) -> Assessor:
    return Assessor(matcher, _applying(policy.ignore, matcher.facts.ids_of, today), policy.fail_on, policy.exclude)


def _applying(
    exceptions: t.Sequence[Ignore], ids_of: t.Callable[[str], set[str]], today: datetime.date
) -> dict[str, Ignore]:
    """Return the exceptions that apply, by each id that the sources use for their advisories, in upper case."""
    return {advisory: one for one in exceptions if one.applies_on(today) for advisory in ids_of(one.id)}


class Assessor:
    """Judges runtimes by one policy, and remembers its answers."""

    def __init__(
        self,
        matcher: Matcher,
        ignores: dict[str, Ignore],
        fail_on: float | None,
        excluded: Excluded = NOTHING_EXCLUDED,
    ) -> None:
        self.matcher, self._ignores, self._fail_on, self.excluded = matcher, ignores, fail_on, excluded
        self.passes = functools.cache(self._passes)
        self._judged = functools.cache(self._judge)

    def host(self, host: Surveyed, staleness: str | None) -> AuditedHost:
        runtimes = [Assessed(runtime, *self._judged(runtime.subject, runtime.in_use)) for runtime in host.runtimes]
        problems = host.problems + [
            f"the version that {vm.label} runs cannot be read. Only root (-b) sees all of a VM."
            for one in runtimes
            if not one.exposure.release
            for vm in one.runtime.vms
        ]
        doubtful = any(one.doubtful for one in runtimes) or (not host.vms_known and self._fail_on is not None)
        return AuditedHost(host, runtimes, problems, doubtful, staleness, self._ignores)

    def _judge(
        self, subject: Subject, in_use: bool
    ) -> tuple[Exposure, tuple[Finding, ...], tuple[Finding, ...], str | None, bool, bool]:
        """Return the fields of Assessed, less the runtime."""
        exposure = self.matcher.assess(subject)
        ignored = tuple(finding for finding in exposure.findings if finding.id.upper() in self._ignores)
        counted = tuple(finding for finding in exposure.findings if finding not in ignored)
        exposed, doubtful = self._verdicts(exposure, counted) if in_use else (False, False)
        return exposure, counted, ignored, self.matcher.lowest_fix(subject, counted, self.excluded), exposed, doubtful

    def open_findings(self, subject: Subject) -> list[Finding]:
        return [one for one in self.matcher.assess(subject).findings if one.id.upper() not in self._ignores]

    def failing_findings(self, subject: Subject) -> list[Finding]:
        """Return the open advisories for which a runtime would fail: those at or over the limit, or with no score."""
        return [one for one in self.open_findings(subject) if one.score is None or one.score >= (self._fail_on or 0)]

    def _passes(self, subject: Subject) -> bool:
        """Whether a runtime would, if it were in use."""
        return not any(self._verdicts(self.matcher.assess(subject), self.open_findings(subject)))

    def _verdicts(self, exposure: Exposure, counted: t.Sequence[Finding]) -> tuple[bool, bool]:
        """Whether it is exposed, and whether it is doubtful."""
        if self._fail_on is None:
            return False, False
        exposed = any((finding.score or 0) >= self._fail_on for finding in counted)
        return exposed, any(finding.score is None for finding in counted) or self._is_uncovered(exposure, self._fail_on)

    def _is_uncovered(self, exposure: Exposure, fail_on: float) -> bool:
        """Whether the data cannot rule out a serious advisory, and no exception accepts that."""
        release = exposure.release or ""
        accepted = {f"OTP-{release}".upper(), f"OTP-{order.major(release)}"} & self._ignores.keys()
        if not exposure.covered:
            return not accepted
        scores = [self.matcher.score(one) for one in exposure.unassessed if one.upper() not in self._ignores]
        return any(score is None or score >= fail_on for score in scores)
