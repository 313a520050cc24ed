"""The steps of the role otp_rollout. Ansible's linear strategy ends each on all hosts before it begins the next."""

from __future__ import annotations

import difflib
import os
import typing as t

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.loader import lookup_loader
from ansible.utils.display import Display

from ...module_utils._host.change import Result
from ...module_utils._host.errors import BeamError, Code
from ...module_utils._otp.rollout.planning import Need
from ...module_utils._otp.rollout.procedure import HostOutcome
from .._compat import templated
from .._remote import Remote, Variables
from .._run import run_dir
from . import table
from .board import Board
from .config import VARIABLES, RolloutConfig

_MODULE = "_otp_rollout_host"
_TAKING_DOWN = (Need.RESTART.value, Need.FINISH.value)


def run(remote: Remote, args: Variables) -> Result:
    task: t.Any = remote.action._task
    board = Board(run_dir() / f"rollout-{task.get_play()._uuid}-{task._role._uuid}")
    if args["step"] == "report":
        return _report(remote, board)
    name = str(remote.task_vars["inventory_hostname"])
    try:
        turn = Turn(remote, board, name)
        steps = {
            "inspect": turn.inspect,
            "plan": turn.plan,
            "claim": turn.claim,
            "claim_peer": turn.claim_peer,
            "finish": turn.finish,
            "roll": turn.roll,
        }
        return steps[args["step"]]()
    except BaseException as error:  # Also a lost connection, which may have left the host down.
        board.stop(name)
        row = board.row(name)
        row.outcome = "unreachable"
        if isinstance(error, BeamError):
            row.outcome = str(error.code).replace("_", " ")
            if output := error.details.pop("output", ""):
                error.remedy = f"{error.remedy} The command said: {output}".strip()
        board.save(row)
        raise


class Turn:
    """One host's part in one step."""

    def __init__(self, remote: Remote, board: Board, name: str) -> None:
        self.remote, self.board, self.variables = remote, board, remote.task_vars
        self.config = RolloutConfig.load(self._value)
        self.row = board.row(name)
        self.play: t.Any = remote.action._task.get_play()
        remote.reconnect_timeout = self.config.reconnect_timeout
        remote.reached = self.row.need is not None and remote.name == name

    def inspect(self) -> Result:
        if self.config.activate:
            raise BeamError(
                Code.INVALID_INPUT, "otp_activate would switch all hosts at once.", "Leave it unset for a rollout."
            )
        if self.play.strategy.rpartition(".")[2].endswith(("free", "host_pinned")):
            raise BeamError(
                Code.INVALID_INPUT, f"The strategy {self.play.strategy} cannot order hosts.", "Use strategy: linear."
            )
        self._refuse_misspelt()
        if not self._value("otp_version") and not self._value("otp_version_file"):
            self.remote.warnings.append("otp_version is not set, so the default of the role otp is rolled out.")
        self.row.need, self.row.outcome = None, None
        self._call("inspect")
        return {"batch": list(self.variables["ansible_play_batch"])}

    def plan(self) -> Result:
        installed = self._value("otp_result")
        self.row.version = str(installed["version"])
        self.row.tree = os.path.basename(installed["tree"]) if installed["status"] == "installed" else None
        self.row.need = self._call("plan")["need"]
        self.board.save(self.row)
        changed = self.remote.check_mode and self.row.need != Need.NOTHING.value
        return {"changed": changed, "need": self.row.need}

    def claim(self) -> Result:
        """Returns the peers that are still to be claimed, and how many hosts may be down at once."""
        batch = self._value("__otp_rollout_start")["batch"]
        rows = [self.board.row(name) for name in batch]
        lost = set(self.variables["ansible_play_hosts_all"]) - set(self.variables["ansible_play_hosts"])
        if unready := sorted(lost | {row.name for row in rows if row.need is None}):
            self.board.stop(self.board.stopped_by() or unready[0])
        if self._is_held_back() or not any(row.need in _TAKING_DOWN for row in rows):
            return {"peers": [], "at_once": 1}
        claim = self.board.claim(max(row.claim for row in rows))
        found = self.remote.call(_MODULE, home=self.config.arguments["home"], step="claim", claim=claim)
        self.row.claimed = True
        if found["half_done"]:
            self.row.need = Need.FINISH.value
        self.board.save(self.row)
        peers = self._peers() if self.row.name == batch[0] else []
        outside = [peer for peer in peers if peer not in batch and self.board.is_first_visit(peer)]
        return {"peers": outside, "at_once": self._at_once(len(batch))}

    def claim_peer(self) -> Result:
        """The task is delegated to a host that is outside this batch, or outside --limit."""
        peer = self.remote.name
        try:
            found = self.remote.call(_MODULE, home=self._home_of(peer), step="claim", claim=self.board.claim(0))
        except AnsibleConnectionFailure:  # Leaving a dead host out with --limit must work.
            self.remote.warnings.append(f"Cannot tell whether a rollout has {peer} down: it is unreachable.")
            return {}
        except BeamError as error:
            if error.code is Code.SUPERSEDED:
                raise
            self.remote.warnings.append(f"Cannot tell whether a rollout has {peer} down. {error.message}")
            return {}
        if found["half_done"]:
            raise BeamError(
                Code.HALF_DONE,
                f"A rollout has {peer} half done, so no other host may be taken down.",
                f"Let it finish, or finish it by running this with --limit {peer}.",
            )
        return {}

    def finish(self) -> Result:
        # Not held back by another host's failure: this one is down already.
        if self.row.need != Need.FINISH.value or self.remote.check_mode:
            return {"skipped": True}
        self.remote.say("finishing what an earlier run began")
        return self._to_the_end("finish")

    def roll(self) -> Result:
        if self._is_held_back() or (self.row.need == Need.NOTHING.value and not self.row.claimed):
            return {"skipped": True}
        if self.row.need == Need.RESTART.value:
            self.remote.say(f"upgrading to OTP {self.row.version}")
        return self._to_the_end("roll")

    def _to_the_end(self, step: str) -> Result:
        claim = self.board.claim(0) if self.row.claimed else None
        while (outcome := HostOutcome(self._call(step, claim=claim)["outcome"])) is HostOutcome.DRAINED:
            self.remote.say("drained; switching, restarting and waiting until it is healthy")
        if outcome is HostOutcome.UNCHANGED:
            self.row.outcome = self.row.outcome or outcome.value
        else:
            self.row.outcome = outcome.value
            self.remote.say(f"{outcome.value}; OTP {self.row.active} is active")
        self.board.save(self.row)
        return {"changed": outcome is not HostOutcome.UNCHANGED}

    def _is_held_back(self) -> bool:
        return self.remote.check_mode or self.board.stopped_by() is not None

    def _call(self, step: str, **more: object) -> Result:
        row, result = self.row, {}
        try:
            result = self.remote.call(
                _MODULE, **self.config.arguments, step=step, version=row.version, tree=row.tree, **more
            )
        except BeamError as error:
            result = {"host": error.details.pop("host", None)}
            raise
        finally:
            if host := result.get("host"):
                row.active, row.running = host["active"], list(host["running"])
                row.half_done, row.claim = host["half_done"], host["claim"]
            self.board.save(row)
        return result

    def _at_once(self, batch: int) -> int:
        wanted = self.config.batch or (batch if self.play.serial else 1)
        if wanted > 1 and self.config.arguments["preset"] == "rabbitmq":
            self.remote.warnings.append("RabbitMQ's quorum check holds for one node, so nodes go one at a time.")
            return 1
        return wanted

    def _peers(self) -> list[str]:
        """By default, all hosts that the play's pattern names, whatever --limit says."""
        known = self.variables["groups"]["all"]
        named = self.config.peers if self.config.peers is not None else self._pattern_hosts()
        if self.config.peers and (unknown := [name for name in named if name not in known]):
            raise BeamError(
                Code.INVALID_INPUT, f"otp_rollout_peers names {unknown[0]}, which is no host.", "Give inventory names."
            )
        return list(dict.fromkeys(map(str, [*self.variables["ansible_play_hosts_all"], *named])))

    def _pattern_hosts(self) -> list[str]:
        action = self.remote.action
        lookup: t.Any = lookup_loader.get(
            "ansible.builtin.inventory_hostnames", loader=action._loader, templar=action._templar
        )
        return list(lookup.run(action._templar.template(self.play.hosts), self.variables))

    def _home_of(self, peer: str) -> object:
        hostvars = self.variables["hostvars"]
        theirs = dict(self.variables)
        if "otp_home" in hostvars.raw_get(self.row.name):
            del theirs["otp_home"]  # It is this host's own.
        theirs.update(hostvars.raw_get(peer))
        templar = self.remote.action._templar.copy_with_new_env(available_variables=theirs)
        return templated(templar, theirs.get("otp_home")) or None

    def _refuse_misspelt(self) -> None:
        """A misspelt drain or health command would be skipped in silence."""
        for name in self.variables:
            if name.startswith("otp_rollout_") and name not in VARIABLES:
                for nearest in difflib.get_close_matches(name, VARIABLES, n=1, cutoff=0.92):
                    raise BeamError(Code.INVALID_INPUT, f"There is no variable {name}.", f"Did you mean {nearest}?")

    def _value(self, name: str) -> t.Any:
        return templated(self.remote.action._templar, self.variables.get(name))


def _report(remote: Remote, board: Board) -> Result:
    """Under `serial`, only the last batch prints the table, or the one that stops the rollout."""
    rows = [board.row(str(name)) for name in remote.task_vars["ansible_play_hosts_all"]]
    stopper = board.stopped_by()
    if stopper or all(row.need for row in rows):
        ending = f"\nThe rollout stopped at {stopper}." if stopper else ""
        Display().display(table.render(rows, remote.check_mode) + ending)
    return {}
