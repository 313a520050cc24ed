"""The host as a rollout changes it."""

from __future__ import annotations

import contextlib
import time
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from ..._core import rollout_record
from ..._core.errors import BeamError, Code
from ..._core.intent import Actor, Consent, Use
from ..._core.rollout_record import Commands, HostProgress
from ..._core.tree import Tree
from ..._host import durable
from ..._host.home import Home
from ..._host.locks import locked
from ..attempt import recovery
from ..store import apply
from ..store.store import Store
from ..upkeep.host import Host
from ..upkeep.switch import activate
from .journal import RolloutJournal

_ROOTS_LOG = Path("/var/log/erlmcp-rollout.log")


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

    def outage(self) -> list[float | None] | None:
        """Return when this turn took the service down, and for how many seconds. Those are None if it is still down."""
        if self.down_since is None:
            return None
        return [self.down_since, None if self.back_at is None else self.back_at - self.down_since]

    def note_down(self) -> None:
        self.down_since = time.time()

    def note_back(self) -> None:
        self.back_at = time.time()

    def refuse_moved(self, tree: Tree) -> None:
        if self.current != tree:
            cause = f"Something has moved {self.home.root}/current away from OTP {tree.version}."
            raise BeamError(Code.UNHEALTHY, cause, "Find what did, then run again.")

    def write(self, change: t.Callable[[RolloutJournal], None]) -> None:
        self.host.in_home(lambda home: change(RolloutJournal(home)))

    def would_switch(self, tree: Tree, running: t.Sequence[Tree]) -> bool:
        """Whether making `tree` the active one changes anything. Raises if a rollout must not do that."""
        change = self.host.predict(Use(tree, True, Actor.ROLLOUT, self.consent, self.provide_package, running=running))
        self.warnings += change.warnings
        return change.changed or self.host.in_home(lambda home: recovery.recover(home, check_mode=True))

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
