"""Which hosts run one service, and so go down one at a time. Pure."""

from __future__ import annotations

import typing as t

from .._audit.cases import Case, cases
from .._audit.report import AuditedHost
from .state import Profile

RESTART = "otp_rollout_restart"


def service_of(case: Case, profile: Profile) -> dict[str, object] | None:
    """The variables for the host's rollout. None if there is nothing that it could restart.

    Units that cannot be restarted together go one in each run, RabbitMQ first.
    """
    if not case.has_vms and not (case.model and case.host.found.interrupted):
        return None
    vms = [vm for one in case.runtimes for vm in one.runtime.vms]
    failing = sorted({vm.unit for one in case.runtimes if one.fails for vm in one.runtime.vms if vm.unit})
    units = case.units if case.host.found.interrupted or not failing else failing
    brokers = [unit for unit in units if case.runs_rabbitmq(unit)]
    if profile.service:
        is_only_a_broker = brokers == case.units and len(brokers) == 1 and RESTART not in profile.service
        return _for_unit(case, brokers[0]) if is_only_a_broker else {}
    if len(units) > 1 and not brokers and all(vm.unit for vm in vms):
        return {RESTART: ["systemctl", "restart", "--", *case.units]}
    return _for_unit(case, [*brokers, *units][0]) if units else None


def service_to_check(case: Case, profile: Profile) -> dict[str, object] | None:
    """As service_of, for a host that needs no fix. Its service may have died."""
    if case.has_vms:
        return service_of(case, profile)
    unit = case.host.found.managed_unit
    return {} if profile.service else _for_unit(case, unit) if unit else None


def name_of(case: Case, profile: Profile) -> str:
    """Hosts with the same unit are taken for one cluster, unless otp_rollout_peers tells them apart."""
    managed = case.host.found.managed_unit
    service = ", ".join(case.units or ([managed] if managed else profile.service))
    return f"{service} on {', '.join(sorted(profile.peers))}" if profile.peers else service


def _for_unit(case: Case, unit: str) -> dict[str, object]:
    preset = {"otp_rollout_preset": "rabbitmq"} if case.runs_rabbitmq(unit) else {}
    return {"otp_rollout_service": unit, **preset}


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
