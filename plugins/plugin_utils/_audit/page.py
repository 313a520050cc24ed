"""The audit as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

import typing as t
from pathlib import Path

import jinja2

from .._terminal import grouped
from . import advice, package_advice, text
from .advice import Remedy
from .facts import url_of, worst_first
from .matching import Finding
from .package_matching import PackageFinding
from .package_report import AssessedRelease
from .report import Audit, AuditedHost
from .settings import Ignore

_SEVERITIES = ((9.0, "critical"), (7.0, "high"), (4.0, "medium"))


class Change(t.NamedTuple):
    """A host's row in the report of `patch`."""

    host: str
    before: str
    after: str
    result: str


class _Alike(t.NamedTuple):
    model: AuditedHost
    names: list[str]


class _AlikeReleases(t.NamedTuple):
    model: AssessedRelease
    names: list[str]


def render(audit: Audit, remedies: list[Remedy], changes: t.Sequence[Change] = ()) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"))
    return template.render(
        audit=audit,
        remedies=remedies,
        changes=grouped((change[1:], change.host) for change in changes),
        groups=_groups(audit),
        advisories=_advisories(audit),
        exposed_hosts=grouped((name, host.name) for host in audit.hosts for name in {one.id for one in host.open}),
        exceptions=_exceptions(audit),
        releases=_releases(audit),
        package_advisories=_package_advisories(audit),
        package_advice=package_advice,
        severity=_severity,
        url_of=url_of,
        advice=advice,
        text=text,
    )


def _groups(audit: Audit) -> list[_Alike]:
    """The hosts whose rows would be the same, the worst first."""
    groups: dict[object, _Alike] = {}
    for host in audit.hosts:
        rows = [(one.version, text.use(one), one.exposure, *advice.remarks(one)) for one in host.runtimes]
        key = (
            host.fails,
            host.fails_without_packages,
            host.vms_known,
            bool(host.problems),
            host.unfinished_turn,
            host.found.is_down,
            host.policy.ignore,
            *rows,
        )
        groups.setdefault(key, _Alike(host, [])).names.append(host.name)

    def urgency(group: _Alike) -> tuple[bool, float, int]:
        scores = [one.worst or 0 for one in group.model.in_use]
        return group.model.fails, max(scores, default=0), len(group.names)

    return sorted(groups.values(), key=urgency, reverse=True)


def _releases(audit: Audit) -> list[_AlikeReleases]:
    """Return the releases whose rows would be the same, with their hosts. The worst that runs comes first."""
    groups: dict[object, _AlikeReleases] = {}
    for host in audit.hosts:
        for one in host.releases:
            key = (one.release.title, one.judged, one.fails, package_advice.state(one), *package_advice.remarks(one))
            names = groups.setdefault(key, _AlikeReleases(one, [])).names
            names += [host.name] if names[-1:] != [host.name] else []

    def urgency(group: _AlikeReleases) -> tuple[bool, bool, float, int]:
        return group.model.fails, group.model.release.in_use, group.model.worst or 0, len(group.names)

    return sorted(groups.values(), key=urgency, reverse=True)


def _package_advisories(audit: Audit) -> list[tuple[PackageFinding, list[str]]]:
    """Return each open advisory of a package's version, the worst first, with the hosts that run that version."""
    hosts: dict[PackageFinding, dict[str, None]] = {}
    for host in audit.hosts:
        for one in host.releases:
            for finding in one.judged.open:
                hosts.setdefault(finding, {}).update({host.name: None} if one.release.in_use else {})
    return [(one, list(hosts[one])) for one in worst_first(hosts)]


def _advisories(audit: Audit) -> list[Finding]:
    """Every advisory that concerns some runtime, worst first."""
    exposures = [one.exposure for host in audit.hosts for one in host.runtimes]
    found = {finding.id: finding for exposure in exposures for finding in exposure.findings + exposure.backported}
    for advisory in {advisory for exposure in exposures for advisory in exposure.unassessed}:
        found.setdefault(advisory, Finding(advisory, (), None, None))
    return worst_first(found.values())


def _exceptions(audit: Audit) -> dict[str, dict[Ignore, list[str]]]:
    """Return the exceptions for each advisory, with the hosts that have each."""
    found: dict[str, dict[Ignore, list[str]]] = {}
    for host in audit.hosts:
        for advisory, ignore in host.ignores.items():
            found.setdefault(advisory, {}).setdefault(ignore, []).append(host.name)
    return found


def _severity(score: float | None) -> str:
    if score is None:
        return "unscored"
    return next((name for least, name in _SEVERITIES if score >= least), "low")
