"""The steps of the role otp_rollout. Ansible's linear strategy ends each on all hosts before it begins the next."""

from __future__ import annotations

import contextlib
import os
import typing as t

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.loader import lookup_loader
from ansible.utils.display import Display

from ...module_utils._core import behaviour_changes
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.rollout_record import Footprint
from ...module_utils._core.versions import sort_key
from ...module_utils._host.change import Result
from ...module_utils._otp.rollout.planning import Need
from ...module_utils._otp.rollout.procedure import HostOutcome
from ...module_utils._otp.rollout.turn_job import TURN_STEPS
from .._remote import Remote, Variables
from .._role import inputs
from . import table, turns
from .config import MEMBERS, RolloutConfig, reader, told
from .state import Rollback, RolloutState, Row

_TAKING_DOWN = (Need.RESTART, Need.FINISH)
_UNREACHABLE = "unreachable"


def run(remote: Remote, args: Variables) -> Result:
    name, step = str(remote.task_vars["inventory_hostname"]), args.pop("step")
    state = RolloutState.of(remote.action._task, name, step == "inspect", _members(remote))
    if step == "report":
        return _report(remote, state)
    if step == "read":
        with contextlib.suppress(BeamError, AnsibleConnectionFailure):  # The row then says that it is unknown.
            return HostStep(remote, state, name).read()
        return {}
    try:
        return t.cast("Result", getattr(HostStep(remote, state, name), step)(**args))
    except BaseException as error:  # Also a lost connection, which may have left the host down.
        row = state.row(name)
        if remote.name == name:
            row.outcome = str(error.code).replace("_", " ") if isinstance(error, BeamError) else _UNREACHABLE
        state.save(row)
        if (step, row.outcome) == ("inspect", _UNREACHABLE):  # The step `claim` decides whether that is too many.
            state.note_unreachable(name)
        else:
            state.stop(remote.name)
        raise


class HostStep:
    """One host's part in one step. The methods are the steps, and their parameters are the task's arguments."""

    def __init__(self, remote: Remote, state: RolloutState, name: str) -> None:
        self.remote, self.state, self.variables = remote, state, remote.task_vars
        self.config = RolloutConfig.load(reader(told(remote.task_vars), remote.variable))
        self.row = state.row(name)
        remote.reached = self.row.need is not None and remote.name == name

    def inspect(self) -> Result:
        remote = self.remote
        if self.config.activate:
            raise BeamError(
                Code.INVALID_INPUT, "otp_activate would switch all hosts at once.", "Leave it unset for a rollout."
            )
        if not remote.is_linear:
            raise BeamError(
                Code.INVALID_INPUT, f"The strategy {remote.play.strategy} cannot order hosts.", "Use strategy: linear."
            )
        self._refuse_misspelt()
        spec = inputs.for_role(remote)
        if not spec.version_chosen:
            raise BeamError(
                Code.NOT_CHOSEN,
                "A rollout needs a version, and has no default.",
                "Set otp_version or otp_version_file.",
            )
        self.row = Row(self.row.name, home=self.config.home)
        found = self._call("inspect")
        finishes = bool(found["host"]["interrupted"]) and not remote.check_mode
        if finishes:
            self._finish_first(found["host"]["turn"])
            found = self._call("inspect")
        self.row.settled_on = found["settled_on"]
        self.state.save(self.row)
        token = inputs.hand_over(
            remote, spec.for_rollout(self.config.rollout_allow_incompatible, self.config.rollout_adopt)
        )
        batch = _hosts(self.remote, "ansible_play_batch")
        return {"changed": finishes, "batch": batch, "spec": token, "prunes": self.config.keep is not None}

    def _finish_first(self, job: str | None) -> None:
        """Bring an earlier run's turn to its end, before anything that this run asks for can be refused."""
        self.remote.say("finishing the turn that an earlier run began")
        self.remote.reached = True
        try:
            self._note(self._call("finish", job=job))
        except BeamError as error:
            if error.code is not Code.ROLLED_BACK:
                raise
            self.row.rollback = Rollback(error.details["failed_tree"], error.message)
            self.remote.warnings.append(f"An earlier run's turn has ended in a rollback. {error.message}")

    def plan(self, installed: Result) -> Result:
        if "consent" not in installed:  # Only under ignore_errors does a failed host come this far.
            raise BeamError(Code.NOT_INSTALLED, "The install has failed, so the rollout stops here.")
        row = self.row
        row.version = str(installed["version"])
        row.tree = os.path.basename(installed["tree"]) if installed["status"] == "installed" else None
        target = {"version": row.version, "tree": row.tree, **installed["consent"]}
        if row.rollback and row.rollback.tree == row.tree:  # Only a later run tries it again.
            raise BeamError(Code.ROLLED_BACK, row.rollback.message)
        if row.view and installed.get("in_place") and row.tree == row.settled_on:
            row.need, row.healthy = Need.NOTHING, row.view["pids"]
            self.state.save(row)
            return {"target": target}
        result = self._call("plan", **target)
        row.need, row.packages, row.stops_too = Need(result["need"]), result["packages"], result["stops_too"]
        if row.need is not Need.NOTHING:  # An earlier run's turn may have had another version.
            row.outcome, row.previous, row.must_stay, row.must_pause = None, None, None, False
        row.healthy = result["host"]["pids"] if result["is_active"] and row.need not in _TAKING_DOWN else []
        ran = [version.rstrip("*") for version in result["host"]["versions"]]
        row.goes_back = any(sort_key(version) > sort_key(row.version) for version in ran)
        left = filter(None, ran or [result["host"]["active"]])
        row.known_changes = [line for version in left for line in behaviour_changes.notes(version, row.version)]
        self.state.save(row)
        would_change = self.remote.check_mode and row.need is not Need.NOTHING
        return {"changed": result["changed"] or would_change, "target": target}

    def claim(self, batch: list[str]) -> Result:
        """Returns the peers that are still to be claimed."""
        rows, unreachable = [self.state.row(name) for name in batch], self.state.overall.unreachable
        lost = set(_hosts(self.remote, "ansible_play_hosts_all")) - set(_hosts(self.remote, "ansible_play_hosts"))
        tolerated = unreachable if len(unreachable) <= self.config.rollout_max_unreachable else set()
        if unready := sorted((lost | {row.name for row in rows if row.need is None}) - tolerated):
            self.state.stop(unready[0])
        # A turn that is waiting to begin may be a stopped run's, and must not outlive this run's verdict.
        needs_claim = any(row.need in _TAKING_DOWN or (row.view and row.view["turn"]) for row in rows)
        if self._is_held_back() or not needs_claim:
            return {"peers": []}
        claim = self.state.claim(max(row.view["claim"] for row in rows if row.view))
        found = self.remote.call(turns.MODULE, home=self.config.home, step="claim", claim=claim)
        self.row.claimed = True
        if found["interrupted"]:
            self.row.need, self.row.healthy = Need.FINISH, []
        self.state.save(self.row)
        peers = self._peers() if self.row.name == _hosts(self.remote, "ansible_play_batch")[0] else []
        return {"peers": self.state.first_visits([peer for peer in peers if peer not in {*batch, *unreachable}])}

    def claim_peer(self) -> Result:
        """The task is delegated to a host that is outside this batch, or outside --limit."""
        remote, peer = self.remote, self.remote.name
        try:
            home = remote.variable_of(peer, "otp_home") or None
            found = remote.call(turns.MODULE, home=home, step="claim", claim=self.state.overall.claim)
        except BeamError as error:
            if error.code is Code.SUPERSEDED:
                raise
            cause = f"Cannot tell whether {peer} is down. {error.cause}"
            if len(self.state.note_unreachable(peer)) > self.config.rollout_max_unreachable:
                remedy = "If the service can do without it, raise otp_rollout_max_unreachable. If it is no part of the "
                raise BeamError(
                    Code.UNSAFE, cause, f"{remedy}service, name those that are in otp_rollout_peers."
                ) from None
            remote.warnings.append(cause)
            return {}
        if found["interrupted"]:
            raise BeamError(
                Code.HALF_DONE,
                f"{peer} has not finished its turn in an earlier rollout, so no other host may be taken down.",
                f"Run this with --limit {peer}, which waits for that turn or finishes it.",
            )
        return {}

    def finish(self, target: Result) -> Result:
        # Not held back by another host's failure: this one is down already.
        if self.row.need is not Need.FINISH or self.remote.check_mode:
            return {}
        self.remote.say("finishing what an earlier run began")
        return self._to_the_end("finish", target)

    def order(self, batch: list[str]) -> Result:
        """Returns the hosts of each turn, and the finished hosts of earlier batches."""
        rows = [self.state.row(name) for name in batch]
        if self._is_held_back() or all(row.need in (None, Need.NOTHING) for row in rows):
            return {"turns": [], "earlier": []}
        down = [row.name for row in rows if row.need in _TAKING_DOWN and not row.healthy]
        at_once = self._at_once(len(batch))
        groups = [down[first : first + at_once] for first in range(0, len(down), at_once)]
        earlier = [name for name in _hosts(self.remote, "ansible_play_hosts") if name not in batch]
        return {
            "turns": [*groups, [row.name for row in rows if row.need is Need.SWITCH]],
            "earlier": [name for name in earlier if self.state.row(name).healthy and down],
        }

    def confirm(self, target: Result) -> Result:
        if not self.row.healthy or not self.row.claimed or self._is_held_back():
            return {}
        pause = self.config.rollout_pause if self.row.must_pause and self._is_any_host_waiting() else 0
        if pause:
            self.remote.say(f"watching it for {pause:g} s before the next host")
        self.row.must_pause = False
        self._call("confirm", **target, **self.row.as_last_seen(), claim=self.state.overall.claim, pause=pause)
        return {}

    def confirm_peer(self) -> Result:
        """The task is delegated to a host of an earlier batch, whose commands we do not have. Its VMs must be there."""
        row = self.state.row(self.remote.name)
        if self._is_held_back() or not row.view:
            return {}
        target = {"version": row.version, "tree": row.tree, **row.as_last_seen(), "claim": self.state.overall.claim}
        self.remote.call(turns.MODULE, step="confirm", home=row.home, service=row.view["unit"], **target)
        return {}

    def roll_back(self, target: Result, failure: Result) -> Result:
        """For a host that could not be confirmed. It fails either way."""
        if failure.get("died") and self.row.previous:
            self._call(
                "roll_back", **target, previous=self.row.previous, cause=failure["msg"], claim=self.state.overall.claim
            )
        raise BeamError(
            Code.of(failure.get("error")), "The rollout stops here, for the cause in the failed task above."
        )

    def roll(self, target: Result) -> Result:
        if self._is_held_back():
            return {}
        if self.row.need in _TAKING_DOWN:
            self.remote.say(f"{'rolling back' if self.row.goes_back else 'upgrading'} to OTP {self.row.version}")
        return self._to_the_end("roll", target)

    def conclude(self) -> Result:
        """After the last turn, if no host has failed."""
        config, row = self.config, self.row
        if self.state.overall.stopped_by or not row.need:
            return {}
        is_last = row.previous and config.rollout_preset and not self._is_any_host_waiting()
        if is_last and self.state.is_first_to_conclude():
            self._call("conclude")
        if config.keep is None or not row.tree:
            return {}
        directories = {"home": config.home, "cache_dir": config.cache_dir, "build_dir": config.build_dir}
        pruned = self.remote.call("otp_prune", **directories, keep=config.keep, keep_versions=[row.version])
        return {"changed": pruned["changed"]}

    def read(self) -> Result:
        """A row is as of the host's last step, and the rollout may have gone on for long since."""
        if not self.row.claimed:
            return {}
        self.remote.reached = False  # The table does not wait for a host that is lost.
        self._call("read")
        return {}

    def _to_the_end(self, step: str, target: Result) -> Result:
        row = self.row
        # Only a host that has been given a turn may go down.
        claim = self.state.overall.claim if row.claimed and row.need in _TAKING_DOWN else None
        result = self._call(step, **target, claim=claim)
        self._note(result)
        # An interrupted rollout may have had another version, and then this host still needs its turn.
        row.healthy = result["host"]["pids"] if result["runs"] == row.tree else row.healthy
        self.state.save(row)
        return {"changed": result["changed"]}

    def _note(self, result: Result) -> None:
        """Put the outcome of a turn in the host's row."""
        row, outcome = self.row, HostOutcome(result["outcome"])
        if outcome is HostOutcome.UNCHANGED:
            row.outcome = row.outcome or outcome.value
            return
        row.must_pause = outcome is HostOutcome.UPGRADED
        row.outcome = "rolled back as asked" if row.must_pause and row.goes_back else outcome.value
        row.previous = result["previous"]
        row.must_stay = Footprint(**result["must_stay"]) if result["must_stay"] else None
        self.remote.say(f"{row.outcome}; OTP {result['host']['active']} is active")

    def _is_any_host_waiting(self) -> bool:
        """Whether a host of this batch or a later one may yet be taken down."""
        rows = (self.state.row(str(name)) for name in _hosts(self.remote, "ansible_play_hosts"))
        return any(not row.outcome and row.need in (None, *_TAKING_DOWN) for row in rows)

    def _is_held_back(self) -> bool:
        return self.remote.check_mode or self.state.overall.stopped_by is not None

    def _call(self, step: str, **more: object) -> Result:
        self.row.view = None
        try:
            if step in TURN_STEPS:
                result = turns.take(self.remote, self.config, step, **more)
            else:
                result = self.remote.call(turns.MODULE, **self.config.arguments(), step=step, **more)
            self.row.view = result["host"]
        except BeamError as error:
            self.row.view = error.details.pop("host", None)
            raise
        finally:
            self.state.save(self.row)
        return result

    def _at_once(self, batch: int) -> int:
        wanted = self.config.rollout_batch or (batch if self.remote.play.serial else 1)
        if wanted > 1 and self.config.rollout_preset == "rabbitmq":
            self.remote.warnings.append("RabbitMQ's quorum check holds for one node, so nodes go one at a time.")
            return 1
        return wanted

    def _peers(self) -> list[str]:
        """By default, all hosts that the play's pattern names, whatever --limit says."""
        known, given = self.variables["groups"]["all"], self.config.rollout_peers
        named = given if given is not None else self._pattern_hosts()
        if given and (unknown := [name for name in named if name not in known]):
            raise BeamError(
                Code.INVALID_INPUT, f"otp_rollout_peers names {unknown[0]}, which is no host.", "Give inventory names."
            )
        return list(dict.fromkeys(map(str, [*_hosts(self.remote, "ansible_play_hosts_all"), *named])))

    def _pattern_hosts(self) -> list[str]:
        action = self.remote.action
        lookup: t.Any = lookup_loader.get(
            "ansible.builtin.inventory_hostnames", loader=action._loader, templar=action._templar
        )
        return list(lookup.run(self.remote.pattern, self.variables))

    def _refuse_misspelt(self) -> None:
        """A misspelt drain or health command would be skipped in silence."""
        for name, nearest in inputs.misspelt(self.remote, RolloutConfig.spec(), "otp_rollout_", cutoff=0.92):
            raise BeamError(Code.INVALID_INPUT, f"There is no variable {name}.", f"Did you mean {nearest}?")


def _members(remote: Remote) -> list[str] | None:
    """The playbook `patch` has a rollout for each cluster in one play."""
    return told(remote.task_vars).get(MEMBERS)


def _hosts(remote: Remote, variable: str) -> list[str]:
    """Those of this rollout, in one of Ansible's lists of the play's hosts."""
    members = _members(remote)
    return [str(name) for name in remote.task_vars[variable] if members is None or name in members]


def _report(remote: Remote, state: RolloutState) -> Result:
    """Under `serial`, only the last batch prints the table, or the one that stops the rollout."""
    rows = [state.row(str(name)) for name in _hosts(remote, "ansible_play_hosts_all")]
    stopper = state.overall.stopped_by
    if stopper or all(row.need or row.outcome for row in rows):
        ending = f"\nThe rollout stopped at {stopper}." if stopper else ""
        if left := [row.name for row in rows if row.outcome == _UNREACHABLE]:
            ending += f"\nThese hosts were left behind: {', '.join(left)}. Run again once they answer."
        Display().display(table.render(rows, remote.check_mode) + ending)
    return {}
