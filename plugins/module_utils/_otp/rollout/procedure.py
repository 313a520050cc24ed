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
from ..._core.rollout_record import Footprint, HostProgress, ManagedService, Phase
from ..._core.tree import Tree
from ..._core.versions import sort_key
from ..._events import outbox
from ..._host import processes
from ..._host.crash import crash_point
from ..model.reports import Health, Need
from ..store import apply
from . import commands, systemd
from .adoption import Adoption
from .host import RolloutHost, RolloutJournal
from .planning import need_of, refuse_late, refuse_unbootable, wait_until_safe
from .port_mapper import PortMappers
from .relinking import Relinking
from .restart import Restart, survivors
from .service import Service, footprint_of, label
from .turn_job import NO_DEADLINE, Deadline, TurnJob

_MOST_STEPS = 12  # How many timeouts another run can spend on a host.
# These come from the exchange of packages, or from a relink.
_NOT_THE_RUNTIMES_FAULT = (Code.PACKAGE_FAILED, Code.LOCK_TIMEOUT, Code.CANNOT_RELINK)


class HostOutcome(enum.Enum):
    UNCHANGED = "unchanged"
    SWITCHED = "switched"
    UPGRADED = "upgraded"
    REFRESHED = "refreshed"  # It has restarted on the same tree, to load files that had been replaced.
    STARTED = "started"  # It had the target, and its service was down.


@dataclass
class Procedure:
    host: RolloutHost
    service: Service
    target: Tree
    job: TurnJob
    adoption: Adoption | None = None
    relinking: Relinking | None = None
    deadline: Deadline = NO_DEADLINE  # It holds only until the turn of a live service begins.
    way_back: Tree | None = None  # Once the host is upgraded: the tree that it ran before.
    must_stay: Footprint | None = None  # Then also, if no health command can tell: what has had to come back.

    def roll(self, claim: int | None, only_if_down: bool = False) -> HostOutcome:
        """Bring the host to the target, or back to what it ran if that fails."""
        with self._locked():
            if progress := self.host.progress:
                return self._go_on(progress)
            need = need_of(self.host, self.service, self.target, self.adoption, self.relinking)
            if need in (Need.NOTHING, Need.SWITCH):
                return self._switch_only()
            RolloutJournal(self.host.home).refuse_superseded(claim)
            self.service.refuse_own_end()
            self.host.would_switch(self.target, self.service.trees())
            # A dead service has no clients to lose, and could not pass a check that asks it.
            health = self._health(only_if_down)
            is_dead = health is Health.DOWN
            deadline = NO_DEADLINE if is_dead else self.deadline
            deadline.refuse_passed()
            if only_if_down and health is Health.UP:
                cause = "This host was to go first because its service was down, and that has come up since."
                raise BeamError(Code.UNSAFE, cause, "Run again.")
            replaced = self._replaced_vms() if need is Need.REFRESH else []
            if replaced:
                self._refuse_broken_libraries()
            if not is_dead:
                self.job.report(self.target.version, "is waiting until this host may go down")
                self._wait_until_safe(self.job.refuse_abandoned, deadline)
            refuse_unbootable(self.host, self.service, self.target)
            self._prepare_adoption(deadline)
            if self.relinking:  # Again, since a deploy may have come while other hosts had their turns.
                self.relinking.prepare(self.target)
            self.job.refuse_abandoned()
            progress = self._first_record(is_dead)
            if need is Need.REFRESH:
                replaced = self._replaced_vms() if progress.before.vms else replaced
                if not replaced:  # Something else has restarted it during the wait.
                    return self._switch_only()
                progress = dataclasses.replace(progress, previous=self.target, refreshes=replaced)
            deadline.refuse_passed()
            self._record_service()
            self.host.write(lambda journal: journal.begin(progress, claim))
            return self._go_on(progress, checked=True, goes_down=not is_dead)

    def finish(self) -> HostOutcome:
        """Finish a turn that was interrupted, or start a service that has the target and is down."""
        with self._locked():
            if progress := self.host.progress:
                return self._go_on(progress)
            if need_of(self.host, self.service, self.target, self.adoption, self.relinking) is not Need.FINISH:
                return HostOutcome.UNCHANGED
            self._record_service()
            self._bring_up(self.target, Footprint(vms=1))
            if trouble := self._start_the_others():
                raise trouble
            return HostOutcome.STARTED

    def roll_back(self, previous: Tree, cause: str, claim: int | None) -> HostOutcome:
        """Take back the turn of a host that this rollout has upgraded, and whose service has died since."""
        with self._locked():
            if progress := self.host.progress:
                return self._go_on(progress)
            progress = self._with_releases(
                HostProgress(Phase.ROLLING_BACK, self.target, previous, Footprint(vms=1), cause)
            )
            RolloutJournal(self.host.home).refuse_superseded(claim)
            self.host.down_since = time.time()
            return self._roll_back(progress, output="")

    def _start_the_others(self) -> BeamError | None:
        return self.host.stopped_units.start_again(self.service.recipe.timeout)

    @contextlib.contextmanager
    def _locked(self) -> t.Iterator[None]:
        seconds = _MOST_STEPS * max(self.service.restart_seconds, 10)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self.host.exclusively(self.deadline.limit(seconds)))
            except BeamError as error:
                if error.code is not Code.LOCK_TIMEOUT or not self.deadline.has_passed:
                    raise
                refuse_late(self.host, self.service, self.deadline)
                stack.enter_context(self.host.exclusively(seconds))
            self.service = self.service.reloaded()
            yield

    def _health(self, only_if_down: bool) -> Health:
        """Return the service's state. A service with a VM is not dead, so the deadline may end its health command."""
        service = self.service
        if not service.vms():
            return service.health(probe=True)
        return service.within(self.deadline.limit(service.recipe.timeout)).health(probe=only_if_down)

    def _refuse_broken_libraries(self) -> None:
        """Try a new VM before the drain, since the running ones have the only copy of the old files."""
        try:
            self.host.try_out(self.target)
        except BeamError as error:
            self.job.pass_on(error)
            cause = f"The service was not restarted, since a new VM does not work on this host. {error.cause}"
            raise BeamError(Code.REFRESH_FAILED, cause, error.remedy, tried=True) from None

    def _replaced_vms(self) -> list[tuple[int, str]]:
        found = (processes.find(vm.pid) for vm in self.service.on_replaced_files())
        return [(process.pid, process.started) for process in found if process]

    def _switch_only(self) -> HostOutcome:
        self._record_service()
        changed, relinking = bool(self.host.stopped_units.names), self.relinking
        try:
            if relinking and relinking.is_pending(self.target):
                self.host.would_switch(self.target, self.service.trees())
                relinking.prepare(self.target)
                changed |= relinking.switch_early(self.target)
            if self.adoption and self.adoption.is_pending:
                self._prepare_adoption()
                self.adoption.take_over(self.target, going_back=False)
                changed = True
            elif self.host.switch(self.target, Actor.ROLLOUT):
                changed = True
            if relinking:
                changed |= relinking.switch(self.target)
                relinking.note_undone()
                changed |= relinking.tidy()
            if changed and not self.service.vms():
                PortMappers(self.service, self.target).replace()
        finally:
            trouble = self._start_the_others()
        if trouble:
            raise trouble
        return HostOutcome.SWITCHED if changed else HostOutcome.UNCHANGED

    def _prepare_adoption(self, deadline: Deadline = NO_DEADLINE) -> None:
        """Again, since the package manager may have upgraded Erlang while other hosts had their turns."""
        if adoption := self.adoption:
            with deadline.cutting_short("The package manager or another VM was using the distribution's Erlang."):
                adoption.refuse_unfit(deadline)
            adoption.keep_way_back()
            adoption.prepare(self.target)
            deadline.refuse_passed()
            adoption.activate_way_back()
            self.service = dataclasses.replace(self.service, stand_in=adoption.seen_service().stand_in)

    def _record_service(self) -> None:
        unit, is_managed = self.service.unit, bool(self.service.unit or self.service.recipe.restart)
        service = (
            ManagedService(unit and unit.name, self.relinking.paths() if self.relinking else ()) if is_managed else None
        )
        self.host.write(lambda journal: journal.record_service(service, self.host.commands))

    def _first_record(self, is_dead: bool) -> HostProgress:
        # `current` may have moved already, without a restart. The way back is to what the service runs.
        older = [tree for tree in self.service.trees() if tree != self.target]
        current = self.host.current
        previous = older[0] if older and current not in older else current
        phase = Phase.DRAINING if self.service.recipe.drain and not is_dead else Phase.SWITCHING
        before = footprint_of(self.service.vms())
        record = HostProgress(phase, self.target, previous, before, needs_resume=bool(self.service.recipe.resume))
        if stand_in := self.service.stand_in:
            way_back = stand_in.tree or (previous if previous != self.target else None)
            record = dataclasses.replace(record, previous=way_back, adopted_from=stand_in.root)
        return self._with_releases(record)

    def _with_releases(self, record: HostProgress) -> HostProgress:
        """Add the releases to a turn's record. One with its own ERTS needs no earlier tree to go back to."""
        if not self.relinking:
            return record
        releases, previous = self.relinking.roots(), record.previous or record.target
        return dataclasses.replace(record, previous=previous, releases=releases, undoes_relinks=self.relinking.undoes)

    def _go_on(self, progress: HostProgress, checked: bool = False, goes_down: bool = False) -> HostOutcome:
        """Take the turn from the phase on record to its end."""
        self.service.refuse_unrestartable(f"The turn to OTP {progress.target.version} is unfinished")
        if progress.phase is Phase.ROLLING_BACK:
            return self._roll_back(progress, output="")
        if progress.phase is Phase.DRAINING:  # The service still runs. In a later phase it is brought up first.
            self._refuse_unresumed(progress)
        try:
            if self.relinking:
                self.relinking.switch_early(progress.target)
            if goes_down:
                self.host.down_since = time.time()
            if progress.phase is Phase.DRAINING:
                self.job.report(progress.target.version, "is draining the service")
                self._drain(progress, checked)
                switching = dataclasses.replace(progress, phase=Phase.SWITCHING)
                self._record(switching)
                progress = switching
            self.job.report(progress.target.version, "is restarting the service, and waiting until it is healthy")
            # Whatever ran before, an upgrade must end with a VM that is seen to run the new tree.
            expected = progress.before._replace(vms=max(progress.before.vms, 1))
            self._bring_up(progress.target, expected, must_end=progress.refreshes)
            others = self._start_the_others()
            trouble = self._wait_for_cluster() or others
        except Exception as caught:  # Whatever has gone wrong, the host must not stay down.
            error = explain(caught)
            systemd.wait_out_shutdown()  # A reboot is no fault of the new runtime.
            self.job.pass_on(error)
            tried = progress.phase is Phase.SWITCHING and error.code not in _NOT_THE_RUNTIMES_FAULT
            failed = dataclasses.replace(progress, cause=error.message, tried=tried)
            output = error.details.get("output", "")
            if progress.refreshes:
                raise self._give_up_refresh(failed, output) from None
            return self._roll_back(dataclasses.replace(failed, phase=Phase.ROLLING_BACK), output)
        if progress.previous and sort_key(progress.previous.version) > sort_key(progress.target.version):
            self.host.note_rollback(progress.previous)  # The user has asked to go back.
        if self.relinking:
            self.relinking.note_undone()
        self._end(progress)
        self.host.warnings += PortMappers(self.service, progress.target).warnings()
        if progress.refreshes:
            trouble = trouble or self._futile_refresh()
        if trouble:
            cause = f"This host is in service on OTP {progress.target.version}, but the rollout stops. {trouble.cause}"
            raise BeamError(Code.UNSAFE, cause, trouble.remedy, **trouble.details)
        self.must_stay = None if self.service.recipe.health else progress.before
        if progress.refreshes:
            return HostOutcome.REFRESHED
        self.way_back = progress.previous
        return HostOutcome.UPGRADED

    def _futile_refresh(self) -> BeamError | None:
        """Return an error if the new VMs need a restart too. Or else every run would restart the whole cluster."""
        again = self.service.on_replaced_files()
        if not again:
            return None
        return BeamError(
            Code.UNSAFE,
            f"It has been restarted, and the new VM {label(again[0])} runs replaced files too.",
            f"If an upgrade was under way, run again. If not, see `grep deleted /proc/{again[0].pid}/maps`: a service "
            "that deletes a library at each start must unpack it below its TMPDIR, or do without otp_rollout_refresh.",
            tried=True,
        )

    def _give_up_refresh(self, failed: HostProgress, output: str) -> BeamError:
        """Try to leave the service up, and return the error that says how it stands.

        If it does not come up, the record keeps its phase, so that the next run goes on with the refresh.
        """
        failure = f"The restart to load replaced files {'failed' if failed.tried else 'was not tried'}. {failed.cause}"
        self.job.report(failed.target.version, "could not be refreshed, and the service is being brought up")
        try:
            self._bring_up(failed.target, failed.before, going_back=True)
        except (BeamError, OSError) as caught:
            state = "There is no way back to the old files, and the service may be drained or down."
            return self._left_unfinished(Code.REFRESH_FAILED, failed, f"{failure} {state}", explain(caught), output)
        others = self._start_the_others()
        self._end(failed)
        runs = "still runs the replaced files" if survivors(failed.refreshes) else "runs the new files"
        cause = f"{failure} The service is up, and {runs}."
        return BeamError(
            Code.REFRESH_FAILED, cause, others.message if others else "", output=output, tried=failed.tried
        )

    def _end(self, progress: HostProgress) -> None:
        self._refuse_unresumed(progress)
        self.host.write(lambda journal: journal.end(progress))
        if self.relinking:
            self.relinking.tidy()

    def _refuse_unresumed(self, progress: HostProgress) -> None:
        if progress.needs_resume and not self.service.recipe.resume:
            raise BeamError(
                Code.HALF_DONE,
                "The run that began this host's turn had a resume command, and this one has none, so the service may "
                "still be drained.",
                "Run again with that run's otp_rollout_resume or otp_rollout_preset. For patch, use the inventory.",
            )

    def _wait_until_safe(self, before_each: t.Callable[[], object] = tuple, deadline: Deadline = NO_DEADLINE) -> None:
        recipe = self.service.recipe
        wait_until_safe([*recipe.guards, *recipe.check], recipe.timeout, before_each=before_each, deadline=deadline)

    def _wait_for_cluster(self) -> BeamError | None:
        """Raise if this host has not rejoined its cluster. Trouble with other members is returned instead."""
        recipe = self.service.recipe
        try:
            for command in recipe.rejoined:
                commands.until_it_passes(functools.partial(command.run, "health"), recipe.timeout)
        except BeamError as error:
            if error.details.get("alone"):
                raise BeamError(Code.UNHEALTHY, f"{self.service.name} has not rejoined its cluster.") from None
            return error
        return None

    def _drain(self, progress: HostProgress, checked: bool) -> None:
        if progress.before.vms and not self.service.vms():
            return  # It has stopped since the run that began this, so there is nothing to drain.
        if not checked:
            # The killed run may have drained it, and a drained host may be unable to pass the check.
            self._run("resume")
            self._wait_until_safe()
        self._run("drain")

    def _bring_up(
        self, tree: Tree, expected: Footprint, going_back: bool = False, must_end: t.Sequence[tuple[int, str]] = ()
    ) -> None:
        """Leave the service healthy on `tree`, and resumed. `must_end` are the VMs that a refresh replaces."""
        if self.adoption:
            self.adoption.take_over(tree, going_back)
        # The service has just run on the way back. An edited file there is no reason to leave the host down.
        self.host.switch(tree, Actor.RECORDED, verify=not going_back)
        if self.relinking and not going_back:
            self.relinking.switch(tree)
        Restart(self.host, self.service).onto(tree, expected, must_end)
        self.host.refuse_moved(tree)
        self._resume()

    def _bring_back(self, progress: HostProgress) -> None:
        """Leave the service as it was before the turn, and resumed."""
        tree = progress.previous
        if self.relinking:
            tree = self.relinking.go_back(progress)
            self.service = self.relinking.seen(self.service, going_back=True)
        if not tree:
            self._run("resume")
        elif self.relinking and tree == progress.target and self.host.current in (None, tree):
            # Only the release goes back. A switch to the failed tree would erase the record of its rollback.
            Restart(self.host, self.service).onto(tree, progress.before)
            self._resume()
        else:
            self._bring_up(tree, progress.before, going_back=True)

    def _resume(self) -> None:
        self._run("resume")
        self.host.back_at = time.time()

    def _roll_back(self, progress: HostProgress, output: str) -> HostOutcome:
        version = progress.target.version
        # An undone release may run an OTP of its own, so its failure says nothing about the target.
        subject = "The release without its relink" if progress.undoes_relinks else f"OTP {version}"
        failure = f"{subject} {'failed' if progress.tried else 'was not tried'} on this host. {progress.cause}"
        self.job.report(version, "has failed, and the service is going back")
        # The new version may have filled the disk. Without the record, a rerun tries that again, and then comes here.
        with apply.unless_full():
            self._record(progress)
            # A service that was dead already proves nothing.
            if progress.tried and progress.before.vms and not progress.undoes_relinks:
                self.host.note_rollback(progress.target)
        try:
            self._bring_back(progress)
        except (BeamError, OSError) as caught:
            failure += " The rollback failed too."
            raise self._left_unfinished(Code.ROLLBACK_FAILED, progress, failure, explain(caught), output) from None
        others = self._start_the_others()
        self._end(progress)
        back = f"It is back on OTP {progress.previous.version}" if progress.previous else "It had no earlier OTP"
        if progress.releases:
            back = "The service is up again, and its release is as it was before this turn, or as last deployed"
        if progress.adopted_from and not progress.previous:
            back = f"It stays down until you change its unit back to {progress.adopted_from} and restart it"
        remedy = others.message if others else ""
        details = {"output": output, "failed_tree": progress.target.path.name, "tried": progress.tried}
        raise BeamError(Code.ROLLED_BACK, f"{failure} {back}.", remedy, **details)

    def _left_unfinished(
        self, code: Code, progress: HostProgress, failure: str, error: BeamError, output: str
    ) -> BeamError:
        """Announce that `error` has kept the service from coming back after a failure, and return the turn's error."""
        systemd.wait_out_shutdown()
        self.job.pass_on(error)
        self._start_the_others()
        is_repeated = progress.refreshes and error.message == progress.cause
        cause = failure if is_repeated else f"{failure} {error.message}"
        event = {**progress.event(), "msg": cause}
        self.host.write(lambda journal: outbox.emit(journal.home, "rollout.failed", event))
        remedy = (
            "Fix the service or the command, then run again: no other host is taken down until then. To give up "
            f"instead, resume the service yourself and remove {rollout_record.progress_file(self.host.home)}."
        )
        tried = progress.tried and progress.before.vms > 0
        return BeamError(code, cause, remedy, output=error.details.get("output", output), tried=tried)

    def _run(self, purpose: str) -> None:
        for command in getattr(self.service.recipe, purpose):
            crash_point(f"service:{purpose}")
            command.run(purpose, self.service.recipe.timeout)
            crash_point(f"service:{purpose}-done")

    def _record(self, progress: HostProgress) -> None:
        self.host.write(lambda journal: journal.write(progress))
