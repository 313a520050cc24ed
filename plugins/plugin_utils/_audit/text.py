"""The audit as the playbook prints it."""

from __future__ import annotations

import textwrap

from .._terminal import columns, grouped, listed, printable
from . import advice, package_advice
from .advice import Remedy
from .inventory import Use
from .package_report import AssessedRelease
from .report import Assessed, Audit, AuditedHost

_HEADINGS = ("STATE", "WORST", "OPEN", "FIXED IN", "NOTES")


def render(audit: Audit, remedies: list[Remedy]) -> str:
    tables = [columns([["HOST", "OTP", *_HEADINGS], *(row for host in audit.hosts for row in _rows(host))]), ""]
    if releases := [row for host in audit.hosts for row in _release_rows(host)]:
        tables += [columns([["HOST", "RELEASE", *_HEADINGS], *releases]), ""]
    lines = [verdict(audit), audit.data.describe(), *audit.data.gaps[:1], *package_data_lines(audit), *_homes(audit)]
    return "\n".join([*tables, *map(printable, [*lines, *remedy_lines(remedies)])])


def package_data_lines(audit: Audit) -> list[str]:
    data = audit.package_data
    return [data.describe(), *data.gaps] if data and data.origins else []


def remedy_lines(remedies: list[Remedy]) -> list[str]:
    lines = [""] if remedies else []
    for remedy in remedies:
        lines.append(remedy.what)
        if remedy.command:
            lines.append(f"  {remedy.command}")
    return lines


def verdict(audit: Audit) -> str:
    total, limits = len(audit.hosts), {host.policy.fail_on for host in audit.hosts}
    what = " at or over the host's own limit" if len(limits) > 1 else ""
    if len(limits) == 1 and (limit := limits.pop()) is not None:
        what = f" scored {limit:g} or more"
    exposed = sum(
        any(one.open if host.policy.fail_on is None else one.exposed for one in host.in_use) for host in audit.hosts
    )
    said = f"Exposed to an advisory{what}: {exposed} of {total} {'host' if total == 1 else 'hosts'}{_through(audit)}."
    if unreadable := sum(bool(host.problems) for host in audit.hosts):
        said += f" Could not be read: {unreadable}."
    if unfinished := sum(bool(host.unfinished_turn) for host in audit.hosts):
        said += f" In an unfinished rollout: {unfinished}."
    if down := sum(host.found.is_down for host in audit.hosts):
        said += f" With a service that is down: {down}."
    if unbootable := sum(bool(host.found.unbootable) for host in audit.hosts):
        said += f" With a release that cannot boot: {unbootable}."
    if stale := sum(host.stale for host in audit.hosts):
        said += f" The data is too old to pass {'any host' if stale == total else f'{stale} of them'}."
    elif uncovered := sum(
        host.doubtful or (host.status == "not_covered" and host.is_otp_uncovered) for host in audit.hosts
    ):
        said += f" Not fully covered by the data: {uncovered}."
    if stale := sum(host.package_staleness is not None for host in audit.hosts):
        said += f" With packages whose data is too old: {stale}."
    elif uncovered := sum(host.are_packages_uncovered for host in audit.hosts):
        said += f" With packages that the data does not fully cover: {uncovered}."
    return said


def _through(audit: Audit) -> str:
    """Return the end of the verdict's first sentence, for a fleet in which a release runs."""
    hosts = [host for host in audit.hosts if host.running_releases]
    if not hosts:
        return ""
    exposed = sum(any(one.is_exposed for one in host.releases) for host in hosts)
    is_alike = all(host.policy.packages_fail_on == host.policy.fail_on for host in hosts)
    return f" through OTP, and {exposed} through Hex packages or Elixir{'' if is_alike else ', by their own limit'}"


def use(one: Assessed) -> str:
    """As advice.state(), less what differs between hosts that are alike: pids and node names."""
    labels = ["epmd"] if one.runtime.epmd else sorted({vm.unit for vm in one.runtime.vms if vm.unit})
    return f"running ({listed(labels, 2)})" if labels else one.runtime.use.value


def open_count(one: Assessed | AssessedRelease) -> str:
    """Return the number of open advisories. It is never a bare zero for what the data does not cover."""
    if one.is_covered:
        return str(len(one.open))
    return f"{len(one.open)}+" if one.open else "?"


def worst_score(one: Assessed | AssessedRelease) -> str:
    if one.worst is not None:
        return f"{one.worst:.1f}"
    return "?" if one.open or not one.is_covered else "-"


def _rows(host: AuditedHost) -> list[list[object]]:
    rows: list[list[object]] = []
    inactive = [one for one in host.runtimes if one.runtime.use is Use.INACTIVE]
    for one in (one for one in host.runtimes if one.runtime.use is not Use.INACTIVE):
        notes = ", ".join(advice.remarks(one))
        rows.append([host.name, one.version, advice.state(one), worst_score(one), open_count(one), one.fixed_in, notes])
    if inactive:  # They cannot fail the host, and the JSON and the page have their advisories.
        versions = listed(list(dict.fromkeys(one.version for one in inactive)))
        rows.append([host.name, None, f"{len(inactive)} inactive", None, None, None, versions])
    for problem in host.problems[:3]:
        rows.append([host.name, "?", "not read", "?", "?", None, textwrap.shorten(problem, 110, placeholder=" ...")])
    if not host.vms_known:
        rows.append([host.name, "?", "not read", "?", "?", None, "running VMs are unknown: the system has no /proc"])
    if turn := host.unfinished_turn:
        rows.append([host.name, None, "in a rollout", None, None, None, turn.summary])
    if host.found.is_down:
        rows.append(
            [host.name, None, "down", None, None, None, f"{host.found.service_unit or 'its service'} has no VM"]
        )
    rows += [[host.name, None, "cannot boot", None, None, None, root] for root in host.found.unbootable]
    return rows or [[host.name, None, "no Erlang found", None, None, None, None]]


def _release_rows(host: AuditedHost) -> list[list[object]]:
    cells = (package_advice.state, worst_score, open_count, package_advice.upgrades)
    return [
        [host.name, one.release.title, *(cell(one) for cell in cells), ", ".join(package_advice.remarks(one))]
        for one in host.releases
    ]


def why_failed(host: AuditedHost, with_packages: bool = False) -> str:
    """Return the message of a host that fails."""
    reasons = [host.found.service_advice, host.staleness]
    if any(one.exposed for one in host.runtimes):
        reasons.append(f"Exposed to an advisory scored {host.policy.fail_on:g} or more.")
    if host.problems:
        reasons.append("Not fully read.")
    if not host.vms_known and host.doubtful:
        reasons.append("A VM runs that cannot be read without /proc. For a report alone, set otp_audit_fail_on=never.")
    if any(one.doubtful for one in host.runtimes):
        reasons.append(
            "The data does not cover an OTP in use, or has no score for one of its advisories. Upgrade it, or add the "
            "advisory's id, or the major as in OTP-25, to otp_audit_ignore."
        )
    if with_packages and host.packages_fail:
        reasons.append(host.package_staleness)
        if any(one.is_exposed for one in host.releases):
            limit = host.policy.packages_fail_on
            reasons.append(
                f"A Hex package or Elixir has an advisory that is scored {limit:g} or more, or has no score."
            )
        if any(one.is_doubtful for one in host.releases):
            reasons.append("The data does not cover all the Hex packages and Elixir that run.")
    return " ".join([*filter(None, reasons), "See the table above."])


def _homes(audit: Audit) -> list[str]:
    homes = grouped((host.home, host.name) for host in audit.hosts if host.home)
    if len(homes) == 1:
        return [f"Home: {next(iter(homes))}."]
    shown = [f"{home} ({listed(names, 3)})" for home, names in homes.items()]
    return [f"Homes: {listed(shown, 3)}."] if shown else []
