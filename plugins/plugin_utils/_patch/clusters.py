"""Which hosts run one service, and so go down one at a time. Pure."""

from __future__ import annotations

import typing as t

from .._audit.cases import RABBITMQ_UNIT, Case, cases
from .._audit.report import AuditedHost
from .state import Profile


def service_of(case: Case, profile: Profile) -> dict[str, object] | None:
    """The variables for the host's rollout. None if there is nothing that it could restart."""
    units = case.units
    if not case.has_vms and not (case.model and case.host.found.interrupted):
        return None
    if profile.service:
        return {}
    if units == [RABBITMQ_UNIT]:
        return {"otp_rollout_preset": "rabbitmq"}
    if len(units) == 1:
        return {"otp_rollout_service": units[0]}
    is_simple = all(vm.unit for one in case.runtimes for vm in one.runtime.vms) and RABBITMQ_UNIT not in units
    return {"otp_rollout_restart": ["systemctl", "restart", "--", *units]} if units and is_simple else None


def name_of(case: Case, profile: Profile) -> str:
    """Hosts with the same unit are taken for one cluster, unless otp_rollout_peers tells them apart."""
    service = ", ".join(case.units or profile.service)
    return f"{service} on {', '.join(sorted(profile.peers))}" if profile.peers else service


def peers_of(
    members: t.Sequence[Case], read: t.Sequence[AuditedHost], unread: t.Mapping[str, t.AbstractSet[str]], own: set[str]
) -> list[str]:
    """The other hosts that may be part of the members' service.

    `unread` has the inventory groups of each host that did not answer, or is outside --limit, and `own` those of the
    members. Such a host counts unless it is in other groups than theirs.
    """
    units = {unit for case in members for unit in case.units}
    alike = [
        host.name
        for host in read
        if host.found.managed_unit in units or any(units.intersection(case.units) for case in cases(host))
    ]
    return [*alike, *(name for name, groups in unread.items() if not groups or not own or groups & own)]
