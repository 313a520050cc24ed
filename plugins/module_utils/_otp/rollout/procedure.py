"""Taking one host through a rollout. Every step can be repeated, and looks at what runs before it restarts."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import time
import typing as t
from dataclasses import dataclass

from ..._core import rollout_record
from ..._core.errors import BeamError, Code, explain
from ..._core.intent import Actor
from ..._core.rollout_record import Footprint, HostProgress, Phase
from ..._core.tree import Tree
from ..._events import outbox
from ..._host.crash import crash_point
from ..store import apply
from . import commands, running
from .adoption import Adoption
from .host import RolloutHost
from .journal import RolloutJournal
from .planning import Need, need_of
from .service import Service

_SETTLE = 3  # With no health command, the seconds for which the service must stay up.
_WATCH_INTERVAL = 3  # seconds between two looks during otp_rollout_pause
_MOST_STEPS = 12  # How many timeouts another run can spend on a host.


class HostOutcome(enum.Enum):
    UNCHANGED = "unchanged"
    SWITCHED = "switched"
    DRAINED = "drained"  # Call again. The pause lets the play show progress.
    UPGRADED = "upgraded"
    STARTED = "started"  # It had the target, and its service was down.
    ROLLED_BACK = "rolled back"  # From another version than the one that is wanted now.


@dataclass
class Procedure:
    host: RolloutHost
    service: Service
    target: Tree
    adoption: Adoption | None = None
    way_back: Tree | None = None  # Once the host is upgraded: the tree that it ran before.
    must_stay: Footprint | None = None  # Then also, if no health command can tell: what has had to come back.

    def roll(self, claim: int | None) -> HostOutcome:
        """Bring the host to the target, or as far as the next pause."""
        with self._locked():
            if progress := self.host.progress:
                return self._go_on(progress)
            if need_of(self.host, self.service, self.target, self.adoption) not in (Need.RESTART, Need.FINISH):
                return self._switch_only()
            RolloutJournal(self.host.home).refuse_superseded(claim)
            self.host.would_switch(self.target, self.service.trees(self.target))
            self._wait_until_safe()
            self._prepare_adoption()
            progress = self._first_record()
            self._record_service()
            self.host.write(lambda journal: journal.begin(progress, claim))
            return self._go_on(progress, checked=True)

    def finish(self) -> HostOutcome:
        """Bring a host that an earlier run left to an end, or as far as the next pause."""
        with self._locked():
            if progress := self.host.progress:
                return self._go_on(progress)
            if need_of(self.host, self.service, self.target, self.adoption) is not Need.FINISH:
                return HostOutcome.UNCHANGED
            self._record_service()
            self._bring_up(self.target, Footprint(vms=1))
            return HostOutcome.STARTED

    def confirm(self, pids: t.Collection[int], must_stay: Footprint | None, claim: int | None, pause: float) -> None:
        """Raise unless the service is as this rollout last saw it, and stays so for `pause` seconds.

        The detail `died` says that the new runtime may be to blame.
        """
        deadline = time.monotonic() + pause
        self._confirm_vms(pids, must_stay, claim)
        commands.until_it_passes(self.service.check_health, self.service.recipe.timeout)
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _WATCH_INTERVAL))
            self._confirm_vms(pids, must_stay, claim)
            try:
                self.service.check_health(self.service.recipe.timeout)
            except BeamError as error:
                cause = f"{self.service.name} did not stay healthy for otp_rollout_pause. {error.cause}"
                raise BeamError(Code.UNHEALTHY, cause, "Read its log.", **error.details, died=True) from None

    def _confirm_vms(self, pids: t.Collection[int], must_stay: Footprint | None, claim: int | None) -> None:
        RolloutJournal(self.host.home).refuse_superseded(claim)
        self._refuse_moved(self.target)
        alive = self.service.confirm(self.target, expected=False) & set(pids)
        if not alive or (not self.service.recipe.health and len(alive) < len(pids)):
            cause = f"{self.service.name} has died since it was found healthy on OTP {self.target.version}."
            raise BeamError(Code.UNHEALTHY, cause, "Read its log.", died=True)
        if must_stay and (missing := self.service.shortfall(self.target, must_stay)):
            cause = f"{self.service.name} was found healthy on OTP {self.target.version}, but now {missing}."
            raise BeamError(Code.UNHEALTHY, cause, "Read its log.", died=True)

    def roll_back(self, previous: Tree, cause: str, claim: int | None) -> HostOutcome:
        """For a host that this rollout has upgraded, and whose service has died since."""
        with self._locked():
            progress = HostProgress(Phase.ROLLING_BACK, self.target, previous, Footprint(vms=1), cause)
            RolloutJournal(self.host.home).refuse_superseded(claim)
            return self._roll_back(progress, output="")

    @contextlib.contextmanager
    def _locked(self) -> t.Iterator[None]:
        with self.host.exclusively(_MOST_STEPS * max(self.service.restart_seconds, 10)):
            self.service = self.service.reloaded()
            yield

    def _switch_only(self) -> HostOutcome:
        self._record_service()
        if self.adoption and self.adoption.is_pending:
            self._prepare_adoption()
            self.adoption.take_over(self.target, going_back=False)
            return HostOutcome.SWITCHED
        return HostOutcome.SWITCHED if self.host.switch(self.target, Actor.ROLLOUT) else HostOutcome.UNCHANGED

    def _prepare_adoption(self) -> None:
        """Again, since the package manager may have upgraded Erlang while other hosts had their turns."""
        if adoption := self.adoption:
            adoption.refuse_unfit()
            adoption.keep_way_back()
            adoption.prepare(self.target)
            adoption.activate_way_back()
            self.service = dataclasses.replace(self.service, stand_in=adoption.seen_service().stand_in)

    def _record_service(self) -> None:
        unit, managed = self.service.unit, bool(self.service.unit or self.service.recipe.restart)
        self.host.write(lambda journal: journal.record_service(unit.name if unit else None, managed))

    def _first_record(self) -> HostProgress:
        # `current` may have moved already, without a restart. The way back is to what the service runs.
        older = [tree for tree in self.service.trees(self.target) if tree != self.target]
        current = self.host.current
        previous = older[0] if older and current not in older else current
        phase = Phase.DRAINING if self.service.recipe.drain else Phase.SWITCHING
        before = running.footprint_of(self.service.vms(self.target))
        if stand_in := self.service.stand_in:
            way_back = stand_in.tree or (previous if previous != self.target else None)
            return HostProgress(phase, self.target, way_back, before, adopted_from=stand_in.root)
        return HostProgress(phase, self.target, previous, before)

    def _go_on(self, progress: HostProgress, checked: bool = False) -> HostOutcome:
        if progress.phase is Phase.ROLLING_BACK:
            return self._roll_back(progress, output="")
        try:
            if progress.phase is Phase.DRAINING:
                self._drain(progress, checked)
                self._record(dataclasses.replace(progress, phase=Phase.SWITCHING))
                return HostOutcome.DRAINED
            # Whatever ran before, an upgrade must end with a VM that is seen to run the new tree.
            self._bring_up(progress.target, progress.before._replace(vms=max(progress.before.vms, 1)))
        except (BeamError, OSError) as caught:
            error, tried = explain(caught), progress.phase is Phase.SWITCHING
            failed = dataclasses.replace(progress, phase=Phase.ROLLING_BACK, cause=error.message, tried=tried)
            return self._roll_back(failed, error.details.get("output", ""))
        self.host.write(lambda journal: journal.end(progress))
        self.host.warnings += self.service.old_epmds(progress.target)
        self.way_back = progress.previous
        self.must_stay = None if self.service.recipe.health else progress.before
        return HostOutcome.UPGRADED

    def _wait_until_safe(self) -> None:
        recipe = self.service.recipe
        try:
            for command in recipe.check:
                commands.until_it_passes(functools.partial(command.run, "check"), recipe.timeout)
        except BeamError as error:
            cause = f"It is not safe to take this host down. {error.cause}"
            remedy = error.remedy or "Fix that, then run again."
            raise BeamError(Code.UNSAFE, cause, remedy, **error.details) from None

    def _drain(self, progress: HostProgress, checked: bool) -> None:
        if progress.before.vms and not self.service.vms():
            return  # It has stopped since the run that began this, so there is nothing to drain.
        if not checked:
            # The killed run may have drained it, and a drained host may be unable to pass the check.
            self._run("resume")
            self._wait_until_safe()
        self._run("drain")

    def _bring_up(self, tree: Tree, expected: Footprint, going_back: bool = False) -> None:
        service = self.service
        if self.adoption:
            self.adoption.take_over(tree, going_back)
        # The service has just run on the way back. An edited file there is no reason to leave the host down.
        self.host.switch(tree, Actor.RECORDED, verify=not going_back)
        found = service.vms(tree)
        too_few = len(found) < (1 if service.recipe.health else max(expected.vms, 1))
        if too_few or any(service.tree_of(vm) != tree for vm in found):
            crash_point("service:restart")
            service.restart()
            crash_point("service:restarted")
        else:
            service.wait_until_started()
        commands.until_it_passes(functools.partial(self._probe, tree, expected), service.recipe.timeout)
        self._refuse_moved(tree)
        self._run("resume")

    def _probe(self, tree: Tree, expected: Footprint, seconds: float) -> None:
        service = self.service
        before = service.confirm(tree, bool(expected.vms))
        service.check_health(seconds)
        if before and not service.recipe.health:
            service.refuse_shortfall(tree, expected)
            time.sleep(_SETTLE)
            service.refuse_shortfall(tree, expected)
        stayed = before & service.confirm(tree, bool(expected.vms))
        if len(stayed) < (min(expected.vms, 1) if service.recipe.health else expected.vms):
            raise BeamError(Code.UNHEALTHY, f"{service.name} keeps restarting.", "Read its log.")

    def _refuse_moved(self, tree: Tree) -> None:
        if self.host.current != tree:
            cause = f"Something has moved {self.host.home.root}/current away from OTP {tree.version}."
            raise BeamError(Code.UNHEALTHY, cause, "Find what did, then run again.")

    def _roll_back(self, progress: HostProgress, output: str) -> HostOutcome:
        version = progress.target.version
        blame = (
            f"OTP {version} failed on this host." if progress.tried else f"OTP {version} was not tried on this host."
        )
        failure = f"{blame} {progress.cause}"
        # The new version may have filled the disk. Without the record, a rerun tries that again, and then comes here.
        with apply.unless_full():
            self._record(progress)
        try:
            if progress.previous:
                self._bring_up(progress.previous, progress.before, going_back=True)
            else:
                self._run("resume")
        except (BeamError, OSError) as caught:
            error = explain(caught)
            cause = f"{failure} The rollback failed too. {error.message}"
            event = {**progress.event(), "msg": cause}
            self.host.write(lambda journal: outbox.emit(journal.home, "rollout.failed", event))
            remedy = (
                "Fix the service or the command, then run again: no other host is taken down until then. To give up "
                f"instead, resume the service yourself and remove {rollout_record.progress_file(self.host.home)}."
            )
            raise BeamError(Code.ROLLBACK_FAILED, cause, remedy, output=error.details.get("output", output)) from None
        self.host.write(lambda journal: journal.end(progress))
        if progress.target != self.target:
            self.host.warnings.append(f"An earlier rollout's rollback is now finished. {failure}")
            return HostOutcome.ROLLED_BACK
        back = f"It is back on OTP {progress.previous.version}" if progress.previous else "It had no earlier OTP"
        if progress.adopted_from and not progress.previous:
            back = f"It stays down until you change its unit back to {progress.adopted_from} and restart it"
        raise BeamError(Code.ROLLED_BACK, f"{failure} {back}, and the rollout stops here.", output=output)

    def _run(self, purpose: str) -> None:
        for command in getattr(self.service.recipe, purpose):
            crash_point(f"service:{purpose}")
            command.run(purpose, self.service.recipe.timeout)
            crash_point(f"service:{purpose}-done")

    def _record(self, progress: HostProgress) -> None:
        self.host.write(lambda journal: journal.write(progress))
