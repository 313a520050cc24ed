"""What a report says in words: remarks on each runtime, and the steps that fix a fleet."""

from __future__ import annotations

import re
import shlex
import typing as t

from ...module_utils._otp.inspection.runtime import Origin
from . import order
from .report import Assessed, Audit, AuditedHost

_INSTALL, _ROLLOUT = "erlmcp.beam.install", "erlmcp.beam.rollout"
_SYSTEM_HOME = "/opt/erlmcp"
_KINDS = {Origin.OURS: "", Origin.PACKAGE: "distribution's", Origin.RELEASE: "release", Origin.OTHER: "unmanaged"}


class Invocation(t.NamedTuple):
    """How the audit was run, so that the command that upgrades reaches the same hosts in the same way."""

    inventories: list[str]
    become: bool
    home: str | None  # otp_home, if it came from the command line. The inventory's needs no repeating.


class Remedy(t.NamedTuple):
    what: str
    command: str | None = None


class _Upgrade(t.NamedTuple):
    """Hosts for which all of this is the same share a command."""

    target: str
    become: bool
    rolling: bool  # A managed VM runs there.
    unit: str | None  # The one unit that has all those VMs.
    home: str | None  # If the command must name it.


def state(one: Assessed) -> str:
    """Such as "running (rabbitmq-server.service)"."""
    labels = ["epmd"] if one.runtime.epmd else list(dict.fromkeys(vm.label for vm in one.runtime.vms))
    if not labels:
        return one.runtime.use.value
    more = f" and {len(labels) - 1} more" if len(labels) > 1 else ""
    return f"running ({labels[0]}{more})"


def remarks(one: Assessed) -> list[str]:
    runtime, exposure = one.runtime, one.exposure
    revision = runtime.revision or ""
    from_image = revision.startswith("sha256:")
    said = ["container" if runtime.container else _KINDS[runtime.origin]]
    said.append(f"image {revision.removeprefix('sha256:')[:12]}" if from_image else revision)
    if any(vm.restart_needed for vm in runtime.vms):
        said.append("restart needed")
    if runtime.newer_revision:
        said.append(f"{runtime.newer_revision} available")
    if exposure.backported:
        said.append(f"{len(exposure.backported)} backported")
    if runtime.backports is None and (runtime.origin is Origin.PACKAGE or (":" in revision and not from_image)):
        said.append("backports unknown")
    if one.ignored:
        said.append(f"{len(one.ignored)} ignored")
    if unscored := sum(finding.score is None for finding in one.open):
        said.append(f"{unscored} unscored")
    if unfixed := sum(finding.fixed_in is None for finding in one.open):
        said.append(f"{unfixed} with no fixed release")
    if not exposure.covered:
        said.append("not covered")
    elif exposure.unassessed:
        said.append(f"{len(exposure.unassessed)} not covered")
    if exposure.unmaintained:
        said.append(f"{exposure.unmaintained} gets no more fixes")
    return [remark for remark in said if remark]


def remedies(audit: Audit, invocation: Invocation) -> list[Remedy]:
    upgrades: dict[_Upgrade, list[str]] = {}
    others: dict[str, list[str]] = {}
    for host in audit.hosts:
        planned = _upgrades(host, invocation)
        for upgrade in planned:
            upgrades.setdefault(upgrade, []).append(host.name)
            if upgrade.rolling and not upgrade.unit:
                others.setdefault("set otp_rollout_restart to a command that restarts the VMs.", []).append(host.name)
        for text in dict.fromkeys(filter(None, (_follow_up(one, bool(planned)) for one in host.runtimes))):
            others.setdefault(text, []).append(host.name)
    steps = [
        Remedy(f"Upgrade to {upgrade.target}:", _command(upgrade, names, invocation))
        for upgrade, names in sorted(upgrades.items(), key=lambda item: order.parts(item[0].target))
    ]
    return steps + [Remedy(f"On {listed(names)}: {text}") for text, names in others.items()]


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _upgrades(host: AuditedHost, invocation: Invocation) -> list[_Upgrade]:
    """One for each home that needs it. Root also reads the homes of users, and a command reaches only one."""
    homes: dict[str | None, list[Assessed]] = {}
    for one in host.runtimes:
        if not one.runtime.epmd:
            homes.setdefault(None if one.runtime.home == host.home else one.runtime.home, []).append(one)
    upgrades = []
    for home, runtimes in homes.items():
        if target := _target(runtimes):
            units = {vm.unit for one in runtimes if one.runtime.origin is Origin.OURS for vm in one.runtime.vms}
            unit = _plain(next(iter(units))) if len(units) == 1 else None
            become = invocation.become or (home or host.home) == _SYSTEM_HOME or bool(unit)
            named = (_plain(home) or "<the home of that install>") if home else invocation.home
            upgrades.append(_Upgrade(target, become, bool(units), unit, named))
    return upgrades


def _target(runtimes: list[Assessed]) -> str | None:
    """The version to install. Our active install decides; without one, the runtimes that ours could replace."""
    deciding = [one for one in runtimes if one.runtime.active] or [
        one for one in runtimes if one.runtime.in_use and not _is_bundled(one)
    ]
    return max((one.fixed_in for one in deciding if one.fixed_in), key=order.parts, default=None)


def _plain(name: str | None) -> str | None:
    """The name comes from the host, and Ansible would evaluate a template in it."""
    return name if name and re.fullmatch(r"[\w:.@/-]+", name, re.ASCII) else None


def _is_bundled(one: Assessed) -> bool:
    return one.runtime.container or one.runtime.origin is Origin.RELEASE


def _follow_up(one: Assessed, upgrading: bool) -> str | None:
    """What the upgrade command does not do."""
    runtime = one.runtime
    units = sorted({vm.unit for vm in runtime.vms if vm.unit})
    vms = listed(units) if units else "the VMs"
    if runtime.epmd and not runtime.container:
        how = f"Stop every VM, restart {vms}" if units else f"Stop every VM, end pid {runtime.vms[0].pid}"
        outdated = runtime.vms[0].restart_needed or one.fixed_in
        return f"epmd still runs OTP {one.version}. {how}, then start the VMs again." if outdated else None
    if runtime.container and one.fixed_in:
        return f"rebuild the container's image on OTP {one.fixed_in}."
    if runtime.origin is Origin.RELEASE and one.fixed_in:
        return f"rebuild the release in {runtime.root} on OTP {one.fixed_in}."
    if runtime.newer_revision and runtime.origin is Origin.PACKAGE:
        return f"apt offers {runtime.newer_revision}. Upgrade the erlang packages, then restart what runs them."
    if runtime.newer_revision and runtime.active:
        return f"{runtime.newer_revision} is available. The role takes it with otp_state=latest."
    if upgrading and runtime.origin is Origin.OURS:
        return None  # The rollout restarts its VMs.
    if any(vm.restart_needed for vm in runtime.vms):
        return f"restart {vms} after the upgrade." if upgrading else f"restart {vms}."
    if runtime.vms and one.fixed_in and runtime.origin is not Origin.OURS:
        return f"start {vms} from our install instead of {runtime.root}."
    return None


def _command(upgrade: _Upgrade, names: list[str], invocation: Invocation) -> str:
    argv = ["ansible-playbook"]
    for inventory in invocation.inventories:
        argv += ["-i", inventory]
    argv += [_ROLLOUT if upgrade.rolling else _INSTALL, "-e", f"otp_version={upgrade.target}"]
    if upgrade.unit == "rabbitmq-server.service":
        argv += ["-e", "otp_rollout_preset=rabbitmq"]
    elif upgrade.unit:
        argv += ["-e", f"otp_rollout_service={upgrade.unit}"]
    if upgrade.home:
        argv += ["-e", f"otp_home={shlex.quote(upgrade.home)}"]
    if upgrade.become:
        argv.append("-b")
    return shlex.join([*argv, "--limit", ",".join(names)])
