"""Writing what a home knows of rollouts: how far one has come here, and which one may take the host down.

Before a rollout takes any host down, it puts its claim on all of them. A host keeps only the newest claim, and
begins only for that one. So a newer rollout either sees a host that an older one began, or prevents the beginning.
A claim needs no lease, since a dead rollout's is simply replaced.
"""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core import rollout_record
from ..._core.errors import BeamError, Code
from ..._core.files import read_note, read_rebuildable
from ..._core.rollout_record import Commands, HostProgress, Phase, claim_file, lock_file, progress_file, service_file
from ..._events import outbox
from ..._host import durable
from ..._host.durable import write_record
from ..._host.home import Home
from ..._host.notes import write_note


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
                self._write(progress)

    def write(self, progress: HostProgress) -> None:
        with self.home.lock():  # Or another run's recovery could sweep the draft away.
            self._write(progress)

    def _write(self, progress: HostProgress) -> None:
        write_record(self.path, progress.as_record(), "rollout")

    def record_service(self, unit: str | None, managed: bool, commands: Commands) -> None:
        """From now on the role does not switch under this service. A rollout with no service leaves the record be."""
        known = read_rebuildable(service_file(self.home))
        self._update_service({"managed": managed, "unit": unit} if managed or known is None else known, commands)

    def record_commands(self, commands: Commands) -> None:
        """Remember which commands this run has, so that a later run which lacks one of them is refused."""
        if self._purposes(commands) != sorted(rollout_record.read_commands(self.home)):
            service = rollout_record.read_service(self.home)
            self._update_service({"managed": bool(service), "unit": service and service.unit}, commands)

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
        with self.home.lock(), outbox.announcing(self.home, name, data, outbox.Proof(self.path, present=False)):
            durable.remove(durable.draft_of(self.path), "rollout")
            durable.remove(self.path, "rollout")


def _superseded() -> BeamError:
    return BeamError(
        Code.SUPERSEDED, "Another rollout has taken over these hosts.", "Let it finish, then run again if need be."
    )
