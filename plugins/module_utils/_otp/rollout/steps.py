"""The steps that a rollout can ask of one host. Each result, and each error, also says what the host runs."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import time
import typing as t

from ..._core import rollout_record
from ..._core.errors import BeamError, Code, explain
from ..._core.rollout_record import Footprint, tree_named
from ..._core.store import read_history
from ..._core.tree import Tree, placeholder
from ..._host.change import Result
from ..inspection import services
from ..model.reports import TURN_STEPS, Health, Need, RelinkMode
from . import commands, planning
from .adoption import Adoption, find_adoption
from .host import RolloutHost, RolloutJournal
from .procedure import HostOutcome, Procedure
from .recipe import RolloutRequest, ServiceRecipe
from .relinking import Relinking, find_relinking
from .service import Service
from .systemd import first_crashing
from .turn_job import NO_DEADLINE, Deadline, TurnJob

_WATCH_INTERVAL = 3  # seconds between two looks during otp_rollout_pause


def run(host: RolloutHost, request: RolloutRequest, job: str | None, wait: float | None) -> Result:
    """Carry out the step. A turn is a detached job, which is started or attached to, and awaited for `wait` seconds."""
    if request.step == "claim":
        return _claim(host, request)
    if request.step == "crashed":
        return {"unit": first_crashing(request.units)}
    recipe, turn = request.recipe, TurnJob(host.home, request.turn or os.urandom(8).hex())
    if request.step not in TURN_STEPS or host.host.check_mode:
        return _described(host, recipe, lambda service: _step(host, service, turn, request))
    deadline = turn.deadline(request.time_left)
    if deadline is not NO_DEADLINE and turn.is_queued(job):
        if deadline.has_passed:
            _described(host, recipe, lambda service: _give_up_in_queue(host, service, deadline))
        else:
            wait = deadline.limit(math.inf if wait is None else wait)
    return turn.poll(
        lambda: _described(host, recipe, lambda service: _step(host, service, turn, request, deadline)), job, wait
    )


def _give_up_in_queue(host: RolloutHost, service: Service, deadline: Deadline) -> Result:
    planning.refuse_late(host, service, deadline)
    return {}


def _described(host: RolloutHost, recipe: ServiceRecipe, step: t.Callable[[Service], Result]) -> Result:
    service = Service.find(host.home, recipe)
    try:
        result = step(service)
    except (BeamError, OSError) as caught:
        error = explain(caught)
        host.log_output(error)
        error.details.update(warnings=host.warnings, outage=host.outage())
        with contextlib.suppress(BeamError, OSError):
            error.details["host"] = planning.describe(host, service)
        raise error from None
    return {**result, "host": planning.describe(host, service), "warnings": host.warnings, "outage": host.outage()}


def _step(
    host: RolloutHost, service: Service, job: TurnJob, request: RolloutRequest, deadline: Deadline = NO_DEADLINE
) -> Result:
    step = request.step
    if step == "read":
        return {}
    if step == "conclude":
        return _conclude(host, service)
    adoption = find_adoption(host, service, request.adopt) if step not in ("check", "confirm", "roll_back") else None
    if adoption:
        service = adoption.seen_service()
    mode = RelinkMode.OFF if step == "confirm" else RelinkMode(request.relink)
    relinking = find_relinking(host, service, mode, request.relink_trust)
    if relinking:
        service = relinking.seen(service)
    if step == "check":
        service.refuse_down()
        return {}
    if step == "inspect":
        return _inspect(host, service, adoption, relinking, request)
    if request.version:
        target = tree_named(host.home, request.tree or placeholder(request.version))
    elif progress := host.progress:
        target = progress.target
    else:
        return {"outcome": HostOutcome.UNCHANGED.value, "runs": None}  # The turn has ended meanwhile.
    if step == "plan" or host.host.check_mode:
        return _plan(host, service, target, adoption, relinking, request)
    if step == "confirm":
        _confirm(host, service, target, request)
        return {}
    return _take_turn(Procedure(host, service, target, job, adoption, relinking, deadline), request)


def _claim(host: RolloutHost, request: RolloutRequest) -> Result:
    """Stop older rollouts. With `probes`, for a host outside this one, also say whether its service is dead."""
    claim, is_dead = request.claim, False
    if claim and host.home.run_dir.is_dir() and not host.host.check_mode:  # With no install, nothing can go down.
        host.write(lambda journal: journal.claim(claim))
    managed = rollout_record.read_service(host.home) if request.probes else None
    if request.probes and (request.service or managed):
        with contextlib.suppress(BeamError):  # It has no such unit, so it is no member.
            unit = request.service or (managed and managed.unit)
            service = Service.find(host.home, ServiceRecipe(unit=unit))
            is_dead = not service.missing and not service.vms() and (not service.unit or service.unit.is_crashing)
            if managed and not unit:
                is_dead = not services.is_up_by_command(host.home, managed, services.every_vm(host.home))
    rolled_back = [list(release) for release in read_history(host.home).rolled_back] if request.probes else []
    return {"interrupted": host.progress is not None, "is_dead": is_dead, "rolled_back": rolled_back}


def _inspect(
    host: RolloutHost, service: Service, adoption: Adoption | None, relinking: Relinking | None, request: RolloutRequest
) -> Result:
    """Refuse a service that a rollout cannot upgrade."""
    if host.progress:  # It may be down, and its turn must be finished whatever else is amiss.
        service.refuse_missing_programs()
        return {"settled_on": None, "health": Health.DOWN.value}
    host.warnings += service.refuse_unfit()
    if adoption:
        adoption.refuse_unfit()
    planning.refuse_restarting_handlers(host)
    if request.switches:
        planning.refuse_fewer_commands(host)
        if relinking:
            relinking.refuse_early()
    elif host.current and not host.host.check_mode:
        host.write(lambda journal: journal.record_commands(host.commands))
    return {
        "settled_on": None if adoption or relinking else planning.settled_on(host, service),
        "health": service.health(request.probes).value if request.switches else None,
    }


def _plan(
    host: RolloutHost,
    service: Service,
    target: Tree,
    adoption: Adoption | None,
    relinking: Relinking | None,
    request: RolloutRequest,
) -> Result:
    """Say what the host needs, and refuse a version that it must not get."""
    copied = adoption is not None and adoption.keep_way_back()
    service = dataclasses.replace(service, stand_in=adoption.seen_service().stand_in) if adoption else service
    need = planning.plan(host, service, target, adoption, relinking)
    is_new_work = need not in (Need.NOTHING, Need.FINISH)
    relinks = bool(relinking and is_new_work and relinking.is_pending(target))
    prepared = bool(relinking and relinks and relinking.prepare(target))
    return {
        "need": need.value,
        "health": service.health(request.probes and need in (Need.RESTART, Need.REFRESH)).value,
        "is_active": host.current == target and not any(map(service.is_bundled, service.vms() if relinking else ())),
        "relinks": relinks,
        "packages": adoption.packages if adoption else [],
        "stops_too": adoption.stops_too() if adoption else [],
        "changed": copied or prepared,
    }


def _confirm(host: RolloutHost, service: Service, target: Tree, request: RolloutRequest) -> None:
    """Raise unless the service is as this rollout last saw it, and stays so for the request's pause.

    The error's detail `died` says that the new runtime may be to blame.
    """
    deadline = time.monotonic() + request.pause
    _confirm_vms(host, service, target, request)
    commands.until_it_passes(service.check_health, service.recipe.timeout)
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, _WATCH_INTERVAL))
        _confirm_vms(host, service, target, request)
        try:
            service.check_health(service.recipe.timeout)
        except BeamError as error:
            cause = f"{service.name} did not stay healthy for otp_rollout_pause. {error.cause}"
            raise BeamError(Code.UNHEALTHY, cause, "Read its log.", **error.details, died=True) from None


def _confirm_vms(host: RolloutHost, service: Service, target: Tree, request: RolloutRequest) -> None:
    RolloutJournal(host.home).refuse_superseded(request.claim)
    host.refuse_moved(target)
    alive = service.confirm(target, expected=False) & set(request.pids)
    if not alive or (not service.recipe.health and len(alive) < len(request.pids)):
        cause = f"{service.name} has died since it was found healthy on OTP {target.version}."
        raise BeamError(Code.UNHEALTHY, cause, "Read its log.", died=True)
    if request.must_stay and (missing := service.shortfall(Footprint(**request.must_stay))):
        cause = f"{service.name} was found healthy on OTP {target.version}, but now {missing}."
        raise BeamError(Code.UNHEALTHY, cause, "Read its log.", died=True)


def _conclude(host: RolloutHost, service: Service) -> Result:
    """Run what the preset has for the end of a rollout."""
    for command in service.recipe.conclude:
        try:
            command.run("last", service.recipe.timeout)
        except BeamError as error:  # Every host is upgraded and healthy.
            host.warnings.append(f"{error.cause} Run `{' '.join(command.argv)}` yourself.")
    return {}


def _take_turn(procedure: Procedure, request: RolloutRequest) -> Result:
    if request.step == "roll_back":
        previous = tree_named(procedure.host.home, request.previous)
        outcome = procedure.roll_back(previous, request.cause, request.claim)
    elif request.step == "finish":
        outcome = procedure.finish()
    else:
        outcome = procedure.roll(request.claim, request.only_if_down)
    trees = set(procedure.service.trees())
    return {
        "outcome": outcome.value,
        "changed": outcome is not HostOutcome.UNCHANGED,
        "previous": procedure.way_back and procedure.way_back.path.name,
        "must_stay": procedure.must_stay and procedure.must_stay._asdict(),
        "runs": trees.pop().path.name if len(trees) == 1 else None,
    }
