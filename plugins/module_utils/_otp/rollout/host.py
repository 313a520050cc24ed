"""The host as a rollout changes it, and its records: how far a turn has come, and which rollout may take it down.

Before a rollout takes any host down, it puts its claim on all of them. A host keeps only the newest claim, and
begins only for that one. So a newer rollout either sees a host that an older one began, or prevents the beginning.
A claim needs no lease, since a dead rollout's is simply replaced.
"""

from __future__ import annotations

import contextlib
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from ..._core import rollout_record
from ..._core.errors import BeamError, Code
from ..._core.files import read_note, read_rebuildable
from ..._core.intent import Actor, Consent, Use
from ..._core.rollout_record import (
    Commands,
    HostProgress,
    ManagedService,
    Phase,
    claim_file,
    lock_file,
    progress_file,
    service_file,
)
from ..._core.tree import Tree
from ..._events import outbox
from ..._host import durable
from ..._host.durable import write_note, write_record
from ..._host.home import Home
from ..._host.locks import locked
from ..attempt import recovery
from ..store import apply, state
from ..store.store import Store
from ..upkeep.host import Host
from ..upkeep.switch import activate
from ..verify.verify import verify_tree
from .stopped_units import StoppedUnits

_ROOTS_LOG = Path("/var/log/erlmcp-rollout.log")


@dataclass(frozen=True)
class RolloutJournal:
    home: Home

    @property
    def path(self) -> Path:
        return progress_file(self.home)

    def newest_claim(self) -> int:
        claim = read_note(claim_file(self.home)).get("claim")
        return claim if isinstance(claim, int) else 0

    def prepare(self) -> None:
        self.home.create()
        lock_file(self.home).touch(0o600)

    def claim(self, claim: int) -> None:
        with self.home.lock():
            if self.newest_claim() > claim:
                raise _superseded()
            write_note(claim_file(self.home), {"claim": claim})

    def refuse_superseded(self, claim: int | None) -> None:
        if claim is None:
            cause = "This host's service has changed since the rollout was planned."
            raise BeamError(Code.SUPERSEDED, cause, "Run again.")
        if self.newest_claim() != claim:
            raise _superseded()

    def begin(self, progress: HostProgress, claim: int | None) -> None:
        with self.home.lock():
            self.refuse_superseded(claim)
            with outbox.announcing(self.home, "rollout.started", progress.event(), outbox.Proof(self.path)):
                write_record(self.path, progress.as_record(), "rollout")

    def write(self, progress: HostProgress) -> None:
        with self.home.lock():  # Or another run's recovery could sweep the draft away.
            write_record(self.path, progress.as_record(), "rollout")

    def record_service(self, service: ManagedService | None, commands: Commands) -> None:
        """From now on the role does not switch under this service. A rollout with no service leaves the record be."""
        known = read_rebuildable(service_file(self.home))
        self._update_service(_as_record(service) if service or known is None else known, commands)

    def record_commands(self, commands: Commands) -> None:
        """Remember which commands this run has, so that a later run which lacks one of them is refused."""
        if self._purposes(commands) != sorted(rollout_record.read_commands(self.home)):
            self._update_service(_as_record(rollout_record.read_service(self.home)), commands)

    def _purposes(self, commands: Commands) -> list[str]:
        return sorted(rollout_record.read_commands(self.home).difference(commands.waives).union(commands.has))

    def _update_service(self, service: t.Mapping[str, object], commands: Commands) -> None:
        path, record = service_file(self.home), {**service, "commands": self._purposes(commands)}
        if read_rebuildable(path) != record:
            with self.home.lock():
                write_record(path, record, "service")

    def end(self, progress: HostProgress) -> None:
        name, data = "rollout.completed", progress.event()
        if progress.phase is Phase.ROLLING_BACK:
            name, data = "rollout.rolled_back", {**data, "msg": progress.cause}
        elif progress.cause:  # A refresh has failed, and had nothing to roll back.
            name, data = "rollout.failed", {**data, "msg": progress.cause}
        with self.home.lock(), outbox.announcing(self.home, name, data, outbox.Proof(self.path, present=False)):
            durable.remove(durable.draft_of(self.path), "rollout")
            durable.remove(self.path, "rollout")


def _as_record(service: ManagedService | None) -> dict[str, object]:
    releases = {"release_paths": list(service.release_paths)} if service and service.release_paths else {}
    return {"managed": bool(service), "unit": service and service.unit, **releases}


def _superseded() -> BeamError:
    return BeamError(
        Code.SUPERSEDED, "Another rollout has taken over these hosts.", "Let it finish, then run again if need be."
    )


@dataclass
class RolloutHost:
    host: Host
    consent: Consent
    provide_package: bool | None
    commands: Commands
    warnings: list[str] = field(default_factory=list)
    down_since: float | None = None  # When this turn took the service down, by the host's clock.
    back_at: float | None = None

    @property
    def home(self) -> Home:
        return self.host.home

    @property
    def current(self) -> Tree | None:
        return Store(self.home).links().get("current")

    @property
    def progress(self) -> HostProgress | None:
        return rollout_record.read_progress(self.home)

    @property
    def stopped_units(self) -> StoppedUnits:
        return StoppedUnits(self.home)

    def outage(self) -> list[float | None] | None:
        """Return when this turn took the service down, and for how many seconds. Those are None if it is still down."""
        if self.down_since is None:
            return None
        return [self.down_since, None if self.back_at is None else self.back_at - self.down_since]

    def refuse_moved(self, tree: Tree) -> None:
        if self.current != tree:
            cause = f"Something has moved {self.home.root}/current away from OTP {tree.version}."
            raise BeamError(Code.UNHEALTHY, cause, "Find what did, then run again.")

    def write(self, change: t.Callable[[RolloutJournal], None]) -> None:
        self.host.in_home(lambda home: change(RolloutJournal(home)))

    def note_rollback(self, tree: Tree) -> None:
        self.write(lambda journal: state.note_rollback(journal.home, tree))

    def would_switch(self, tree: Tree, running: t.Sequence[Tree]) -> bool:
        """Whether making `tree` the active one changes anything. Raises if a rollout must not do that."""
        change = self.host.predict(Use(tree, True, Actor.ROLLOUT, self.consent, self.provide_package, running=running))
        self.warnings += change.warnings
        return change.changed or self.host.in_home(lambda home: recovery.recover(home, check_mode=True))

    def try_out(self, tree: Tree) -> None:
        """Raise unless a new VM of this tree works with the libraries that the host has now."""
        self.host.in_home(lambda home: verify_tree(home, tree))

    def switch(self, tree: Tree, actor: Actor, verify: bool = True) -> bool:
        """Make `tree` the active one, with all that follows it. True if that changes anything."""
        recovered = False
        with apply.unless_full(actor is Actor.RECORDED):
            recovered = self.host.in_home(recovery.recover)
        intent = Use(tree, True, actor, self.consent, self.provide_package)
        change = activate(self.host, intent) if verify else self.host.change(intent)
        self.warnings += change.warnings
        return change.changed or recovered

    @contextlib.contextmanager
    def exclusively(self, seconds: float) -> t.Iterator[None]:
        """Hold the lock on the service. The owner makes its file, so that root creates nothing in their home."""
        self.write(RolloutJournal.prepare)
        with locked(rollout_record.lock_file(self.home), seconds, create=False):
            yield

    def log_output(self, error: BeamError) -> None:
        """Move a command's output out of an error, and into a file that only the task's user can read."""
        if output := error.details.pop("output", ""):
            path = _ROOTS_LOG if self.home.owner else self.home.root / "logs/rollout.log"
            with contextlib.suppress(OSError):  # The disk may be full.
                durable.write_file(path, f"{error.cause}\n{output}\n".encode(), "rollout-log", 0o600)
                error.remedy = f"{error.remedy} The command's output is in {path}.".strip()
