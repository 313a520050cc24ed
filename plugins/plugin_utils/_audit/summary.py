"""The audit as data for other programs: the JSON report, and the stat `otp_audit`."""

from __future__ import annotations

import typing as t

from .._terminal import grouped
from .advice import Remedy
from .facts import DEFAULT_MAX_AGE, url_of, worst_first
from .page import Change
from .report import Assessed, Audit, AuditedHost
from .sources import Gathered
from .text import verdict


class _Advisory(t.NamedTuple):
    id: str
    score: float | None
    application: str | None = None  # Only those of packages are counted by application.


def of(
    audit: Audit, remedies: t.Sequence[Remedy], failed: t.Sequence[str], changes: t.Sequence[Change] = ()
) -> dict[str, object]:
    """Return the stat, which has a run's results in a few lines, for a job whose files are thrown away.

    `failed` are the hosts that fail the run. `changes` are the rows of `patch`, of which those that pass are left out.
    """
    of_otp = ((_Advisory(one.id, one.score), host.name) for host in audit.hosts for one in host.open)
    of_packages = (
        (_Advisory(one.id, one.score, one.application), host.name)
        for host in audit.hosts
        for one in host.open_in_packages
    )
    return {
        "format": 1,
        "passed": not failed,
        "summary": verdict(audit),
        "generated_at": audit.timestamp,
        "data_date": audit.data.date or None,
        "hosts": len(audit.hosts),
        "failed_hosts": list(failed),
        "advisories": _counted(grouped(of_otp)),
        "package_advisories": _counted(grouped(of_packages)),
        "results": [change._asdict() for change in changes if change.result != "passes"],
        "remedies": [remedy._asdict() for remedy in remedies],
    }


def _counted(hosts: t.Mapping[_Advisory, list[str]]) -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for one in worst_first(hosts):
        where = {"application": one.application} if one.application else {}
        rows.append({"id": one.id, "score": one.score, "url": url_of(one.id), **where, "hosts": len(set(hosts[one]))})
    return rows


def as_json(audit: Audit) -> dict[str, object]:
    """Return the JSON report. The limits at its top level are the strictest of the hosts' own."""
    hosts, policies = audit.hosts, {host.policy for host in audit.hosts}
    max_age = min((one.max_age for one in policies if one.max_age is not None), default=None)
    are_packages_stale = any(host.package_staleness for host in hosts)
    return {
        "format": 1,
        "generated_at": audit.timestamp,
        "data": _data_json(audit.data, any(host.stale for host in hosts), max_age),
        "package_data": audit.package_data and _data_json(audit.package_data, are_packages_stale, max_age),
        "fail_on": min((one.fail_on for one in policies if one.fail_on is not None), default=None),
        "max_age": max_age,
        "failed": any(host.fails for host in hosts),
        "warnings": audit.warnings,
        "hosts": list(map(_host_json, hosts)),
    }


def _host_json(host: AuditedHost) -> dict[str, object]:
    return {
        "host": host.name,
        "home": host.home,
        "status": host.status,
        "failed": host.fails,
        "problems": host.problems,
        "unfinished_turn": host.unfinished_turn and host.unfinished_turn.as_json(),
        "service": host.found.service_as_json(),
        "fail_on": host.policy.fail_on,
        "packages_fail_on": host.policy.packages_fail_on,
        "packages_failed": host.packages_fail,
        "max_age": host.policy.max_age,
        "stale": host.stale,
        "rolled_back": [one._asdict() for one in sorted(host.found.rolled_back, key=str)],
        "from_lock": host.found.from_lock,
        "relinks": [one._asdict() for one in host.found.relinks],
        "runtimes": [_runtime_json(host, one) for one in host.runtimes],
        "releases": [one.as_json() for one in host.releases],
    }


def _runtime_json(host: AuditedHost, one: Assessed) -> dict[str, object]:
    runtime, exposure = one.runtime, one.exposure
    return {
        "version": runtime.version,
        "matched_as": exposure.release,
        "root": runtime.root,
        "origin": runtime.origin.value,
        "container": runtime.container,
        "epmd": runtime.epmd,
        "relinked": runtime.relinked,
        "state": runtime.use.value,
        "active": runtime.active,
        "digest": runtime.digest,
        "revision": runtime.revision,
        "changelog_cut": runtime.changelog_cut,
        "newer_revision": runtime.newer_revision,
        "applications": runtime.applications,
        "vms": [vm._asdict() for vm in runtime.vms],
        "covered": exposure.covered,
        "unmaintained": exposure.unmaintained,
        "worst": one.worst,
        "fixed_in": one.fixed_in,
        "advisories": [finding.as_result() for finding in one.open],
        "backported": [finding.as_result() for finding in exposure.backported],
        "ignored": [{**found.as_result(), **host.ignores[found.id.upper()].as_json()} for found in one.ignored],
        "not_covered": list(exposure.unassessed),
    }


def _data_json(data: Gathered, is_too_old: bool, max_age: int | None) -> dict[str, object]:
    return {
        "date": data.date or None,
        "age_days": data.age_days,
        "stale": is_too_old or (max_age is None and data.is_older_than(DEFAULT_MAX_AGE)),
        "unreached_since": data.unreached_since,
        "sources": data.origins,
        "gaps": data.gaps,
    }
