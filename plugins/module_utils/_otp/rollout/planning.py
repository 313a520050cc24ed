"""What a host needs, decided from what runs on it and from its record. Nothing here changes the host."""

from __future__ import annotations

import functools
import typing as t

from ..._core import rollout_record
from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..._events.mailbox import Mailbox, handler_names, wants
from ..inspection import relinks, runtime, units
from ..inspection.dependents import booted_by, needs_of, started_by, started_through
from ..inspection.view import View, as_text
from ..inspection.vms import Vm
from ..model.reports import HostView, Need
from .adoption import Adoption
from .commands import Command, until_it_passes
from .host import RolloutHost, RolloutJournal
from .recipe import COMMANDS
from .relinking import Relinking
from .service import Expected, Service, label
from .turn_job import NO_DEADLINE, Deadline, TurnJob


def refuse_unbootable(host: RolloutHost, service: Service, target: Tree) -> None:
    """Raise if the service starts a release that would not boot on the target, or that is relinked to another tree."""
    if service.expects is Expected.PATCHED:
        return
    vms = service.vms()
    roots = service.releases or _roots(service, vms)
    if not roots:
        return
    offered = runtime.applications_of(target)
    in_use = [vm.runtime.applications or {} for vm in vms] or [runtime.applications_of(host.current or target)]
    for root in roots:
        if service.expects is Expected.TREE and (relink := relinks.active(View(), root)):
            _refuse_left_behind(relink, target)
            continue
        needs = needs_of(root, {*offered, *in_use[0]}, runtime.deployed_release(View(), root))
        missing = [f"{name} {version}" for name, version in needs.items() if offered.get(name) != version]
        if not missing:
            continue
        cause = f"The release in {as_text(root)} has no ERTS of its own, and boots only with {', '.join(missing)}."
        if offered:
            cause += f" OTP {target.version} has other versions."
            remedy = (
                f"Build it again on OTP {target.version}, deploy it without a restart, and run this again. If the "
                "restart finds the new release in a way that we cannot see, set otp_allow_incompatible: true. "
            )
            if service.expects is Expected.AS_BUILT:
                remedy = "To undo the relink, set otp_version to the OTP that the release was built on."
            else:
                remedy += "For a patch of the same major, otp_rollout_relink=true can give it new boot files instead."
        else:
            cause += f" A check cannot tell whether OTP {target.version} has those, since that is not installed."
            remedy = "Install it with the role otp and otp_activate=false, and check again."
        if not host.consent.allow_incompatible:
            raise BeamError(Code.INCOMPATIBLE, cause, remedy)
        host.warnings.append(cause)


def _refuse_left_behind(relink: relinks.Relink, target: Tree) -> None:
    if relink.tree != target:
        raise BeamError(
            Code.INCOMPATIBLE,
            f"The release in {as_text(relink.root)} is relinked to {relink.tree.path}, and would stay on that.",
            f"Set otp_rollout_relink=true. Or build it again on OTP {target.version}, and deploy that.",
        )


def _roots(service: Service, vms: list[Vm]) -> list[str]:
    """Return the releases that the next start would boot. One may have been deployed since the VMs started."""
    boots = filter(None, map(booted_by, vms))
    booted = [one.root for one in boots if relinks.is_relink(one.boot) or runtime.borrowed(View(), *one)]
    if vms and not booted:
        return []
    paths = units.paths_in(" ".join(service.recipe.restart_words))
    return (started_by(service.unit.name) if service.unit else started_through(paths)) or booted


def need_of(
    host: RolloutHost, service: Service, target: Tree, adoption: Adoption | None, relinking: Relinking | None
) -> Need:
    if host.progress:
        return Need.FINISH
    running, unit = service.vms(), service.unit
    exchanges = bool(adoption and adoption.is_pending)
    if stale := [vm for vm in running if exchanges or not service.is_on(vm, target)]:
        service.refuse_unrestartable(f"VMs run from {host.home.root} ({', '.join(sorted(set(map(label, stale))))})")
        return Need.RESTART
    if replaced := service.to_refresh():
        service.refuse_unrestartable(f"VMs run replaced files ({', '.join(sorted(set(map(label, replaced))))})")
        return Need.REFRESH
    if unit and unit.state == "active" and not running:
        raise BeamError(
            Code.UNSUPPORTED,
            f"{service.name} is active, and has no Erlang VM among its processes.",
            "Correct otp_rollout_service. For a container, build its image again on the new OTP.",
        )
    is_active = host.current == target and not exchanges and not (relinking and relinking.is_pending(target))
    # A stopped unit stays stopped. What a restart command manages should run, and is not seen to.
    if not running and (unit.is_crashing if unit else service.recipe.restart):
        # Its VM may have died with a killed run. If it may be serving from another Erlang, it must take its turn.
        return Need.FINISH if is_active and (unit or service.is_unhealthy()) else Need.RESTART
    has_leftovers = host.stopped_units.names or (relinking and relinking.has_leftovers())
    return Need.NOTHING if is_active and not has_leftovers else Need.SWITCH


def plan(
    host: RolloutHost, service: Service, target: Tree, adoption: Adoption | None, relinking: Relinking | None
) -> Need:
    """The host's need. Raises if the rollout must not begin. In check mode the target may be yet to be installed."""
    need = need_of(host, service, target, adoption, relinking)
    is_behind = host.would_switch(target, service.trees())
    is_new_work = need not in (Need.NOTHING, Need.FINISH)
    if is_new_work:
        refuse_fewer_commands(host)
    if adoption:
        adoption.prepare(target)
    if is_new_work:
        refuse_unbootable(host, service, target)
    if need in (Need.RESTART, Need.REFRESH) and service.vms():
        recipe = service.recipe
        host.warnings += recipe.foresee(recipe.timeout) if recipe.foresee else []
        if host.host.check_mode:  # A real run waits for these in the host's turn.
            wait_until_safe(recipe.guards, recipe.timeout, patient=False)
    if service.missing and need is not Need.NOTHING:
        host.warnings.append(f"{service.missing} is not installed on a host, so that only gets the runtime.")
    if service.unit and need in (Need.NOTHING, Need.SWITCH) and not service.vms():
        host.warnings.append(f"{service.name} is not running on a host, and the rollout does not start it.")
    return Need.SWITCH if need is Need.NOTHING and is_behind else need  # Its links, package or events are behind.


def wait_until_safe(
    checks: t.Sequence[Command],
    seconds: float,
    patient: bool = True,
    before_each: t.Callable[[], object] = tuple,
    deadline: Deadline = NO_DEADLINE,
) -> None:
    """Raise unless the checks allow the host to be taken down. If `patient`, each is repeated for `seconds`."""
    obstacle = ""

    def attempt(command: Command, limit: float) -> None:
        nonlocal obstacle
        before_each()
        deadline.refuse_passed(obstacle)
        try:
            with deadline.cutting_short(obstacle or "Its check had not ended."):
                command.run("check", deadline.limit(limit))
        except BeamError as error:
            obstacle = error.cause
            raise
        obstacle = ""

    try:
        for command in checks:
            if patient:
                until_it_passes(functools.partial(attempt, command), seconds)
            else:
                attempt(command, seconds)
    except BeamError as error:
        if error.code in (Code.ABORTED, Code.DEADLINE):
            raise
        cause = f"It is not safe to take this host down. {error.cause}"
        raise BeamError(Code.UNSAFE, cause, error.remedy or "Fix that, then run again.", **error.details) from None


def refuse_late(host: RolloutHost, service: Service, deadline: Deadline) -> None:
    """While another run has the host, raise after the deadline, unless the service is down or its turn has begun."""
    if deadline.has_passed and not host.progress and service.vms():
        deadline.refuse_passed("Another run was working on it.")


def settled_on(host: RolloutHost, service: Service) -> str | None:
    """The active tree's name, if a rollout of that tree would restart nothing and warn of nothing."""
    current = host.current
    vms = service.vms() if current and not host.progress and not host.stopped_units.names else []
    is_settled = vms and all(service.tree_of(vm) == current for vm in vms) and not service.to_refresh()
    return current.path.name if current and is_settled else None


def refuse_fewer_commands(host: RolloutHost) -> None:
    """Raise if an earlier rollout had a command, such as one that drains the service, which this run cannot see."""
    lacking = rollout_record.read_commands(host.home).difference(host.commands.has, host.commands.waives)
    if names := [f"otp_rollout_{purpose}" for purpose in COMMANDS if purpose in lacking]:
        raise BeamError(
            Code.NOT_CHOSEN,
            f"This host's last rollout had {', '.join(names)}, from those variables or from otp_rollout_preset, and "
            "this run does not. A collection's playbook does not see a play's variables, nor group_vars beside "
            "site.yml.",
            "Move them into the inventory, or into group_vars beside it. To do without one, set it to [].",
        )


def refuse_restarting_handlers(host: RolloutHost) -> None:
    """A handler that restarts the service on a switch would do that beside the rollout, after its health check."""
    for name in handler_names(host.home):
        handler = Mailbox(host.home, name).handler()
        if handler and (handler["argv"] or handler["function"]) and wants(handler, "otp.activated"):
            raise BeamError(
                Code.UNSAFE,
                f"The notification handler {name} runs a program on otp.activated, and may restart the service.",
                "With erlmcp.beam.notification_handler, give it events without that one, such as rollout.completed.",
            )


def describe(host: RolloutHost, service: Service) -> HostView:
    current, progress = host.current, host.progress
    vms = service.vms()
    versions = [tree.version if (tree := service.tree_of(vm)) else vm.runtime.version for vm in vms]
    return {
        "active": current.version if current else None,
        "running": sorted({f"{version} ({label(vm)})" for version, vm in zip(versions, vms)}),
        "versions": sorted({version for version in versions if version}),
        "pids": [vm.pid for vm in vms],
        "unit": service.unit.name if service.unit else None,
        "interrupted": progress.phase.value if progress else None,
        "turn": TurnJob(host.home).running(),
        "claim": RolloutJournal(host.home).newest_claim(),
    }
