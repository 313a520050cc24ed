"""The audit in Prometheus's text format, for the node exporter's textfile collector."""

from __future__ import annotations

import datetime
import typing as t

from .report import Assessed, Audit, AuditedHost

_Value = t.Optional[float]  # None leaves the sample out: what is unknown must not read as zero.


def _in_use(host: AuditedHost) -> list[Assessed]:
    return [one for one in host.runtimes if one.runtime.in_use]


def _worst_score(host: AuditedHost) -> _Value:
    return max((one.worst or 0 for one in _in_use(host)), default=None if host.problems else 0)


def _open_advisories(host: AuditedHost) -> _Value:
    found = {finding.id for one in _in_use(host) for finding in one.open}
    return None if host.problems and not found else len(found)


def _restart_needed(host: AuditedHost) -> _Value:
    is_needed = any(vm.restart_needed for one in host.runtimes for vm in one.runtime.lasting_vms)
    return None if host.problems and not is_needed else is_needed


def _rollout_unfinished(host: AuditedHost) -> _Value:
    return bool(host.unfinished_turn) if host.home else None  # A host that did not answer has no home.


def _service_down(host: AuditedHost) -> _Value:
    return host.found.is_down if host.found.service_state else None


_OF_HOSTS: dict[str, tuple[str, t.Callable[[AuditedHost], _Value]]] = {
    "failed": ("Whether the host fails the audit.", lambda host: host.fails),
    "readable": ("Whether all of the host could be read.", lambda host: not host.problems),
    "worst_score": ("The highest CVSS score of an open advisory in a running or active OTP.", _worst_score),
    "open_advisories": ("How many advisories are open in the running and active OTPs.", _open_advisories),
    "restart_needed": ("Whether a VM runs files that have been replaced.", _restart_needed),
    "rollout_unfinished": ("Whether the host's turn in a rollout has begun and not ended.", _rollout_unfinished),
    "service_down": ("Whether the host's service should run, and has no VM.", _service_down),
}


def render(audit: Audit) -> str:
    lines = []
    for name, (description, value_of) in _OF_HOSTS.items():
        lines += _family(
            name, description, {f'{{host="{_escaped(host.name)}"}}': value_of(host) for host in audit.hosts}
        )
    days = audit.data.age_days
    age = float("inf") if days is None else datetime.timedelta(days).total_seconds()
    lines += _family("data_age_seconds", "The age of the advisory data when the audit ran.", {"": age})
    lines += _family("last_run_timestamp_seconds", "When the audit ran.", {"": int(audit.made_at.timestamp())})
    return "".join(f"{line}\n" for line in lines)


def _family(name: str, description: str, samples: t.Mapping[str, _Value]) -> list[str]:
    metric = f"erlmcp_audit_{name}"
    values = {labels: f"{value:.12g}".replace("inf", "+Inf") for labels, value in samples.items() if value is not None}
    rows = [f"{metric}{labels} {value}" for labels, value in values.items()]
    return [f"# HELP {metric} {description}", f"# TYPE {metric} gauge", *rows]


def _escaped(label: str) -> str:
    return label.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
