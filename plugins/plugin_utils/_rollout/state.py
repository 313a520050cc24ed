"""What the hosts of one rollout know of each other: each one's row of the table, and whether it has stopped."""

from __future__ import annotations

import secrets
import time
import typing as t
from dataclasses import dataclass, field

from ...module_utils._core.rollout_record import Footprint
from ...module_utils._otp.rollout.planning import HostView, Need
from .._play.shared import SharedState

_TIE_BREAK = 2**32


class Rollback(t.NamedTuple):
    tree: str  # the one that failed
    message: str


@dataclass
class Row:
    name: str
    view: HostView | None = None  # As last read. None if that failed.
    home: str | None = None
    version: str | None = None  # the one to roll out
    tree: str | None = None
    need: Need | None = None  # None until the host has installed that version, and is fit for it.
    claimed: bool = False
    outcome: str | None = None
    healthy: list[int] = field(default_factory=list)  # the VMs that were seen to run the target, which must stay
    must_stay: Footprint | None = None  # With no health command, so must the ports.
    previous: str | None = None  # the tree that it ran before this rollout upgraded it
    settled_on: str | None = None  # the active tree, if the service ran that at the start
    goes_back: bool = False  # The version is older than the one that it runs.
    known_changes: t.Sequence[str] = ()  # a sentence for each change of behaviour that its move crosses
    stops_too: t.Sequence[str] = ()  # the other units that an adoption stops, and starts again
    rollback: Rollback | None = None  # how an earlier run's turn ended, if this run saw it roll back
    packages: t.Sequence[str] = ()  # those that an adoption removes
    must_pause: bool = False  # It has been upgraded, and has yet to prove that it stays healthy.

    def as_last_seen(self) -> dict[str, object]:
        """The module's arguments for confirming the service."""
        return {"pids": self.healthy, "must_stay": self.must_stay and self.must_stay._asdict()}


@dataclass
class Overall:
    """What holds for all the hosts."""

    claim: int | None = None
    stopped_by: str | None = None
    concluded: bool = False
    visited: set[str] = field(default_factory=set)  # the peers, each once however many serial batches there are
    unreachable: set[str] = field(default_factory=set)


@dataclass
class Entries:
    """How often a host has entered the role from one place in the play, which may be in a loop."""

    count: int = 0


@dataclass(frozen=True)
class RolloutState:
    shared: SharedState

    @classmethod
    def of(cls, task: t.Any, host: str, begins: bool, members: t.Sequence[str] | None) -> RolloutState:
        """The same in each `serial` batch, though a dynamic include makes a new role for each."""
        play, place = task.get_play(), _place_of(task)
        with SharedState.of(play).changing(Entries, f"{place} {host}") as entries:
            entries.count += begins
        return cls(SharedState.of(play, f"{place} {entries.count} {members and members[0]}"))

    def row(self, name: str) -> Row:
        return self.shared.read(Row, name) or Row(name)

    def save(self, row: Row) -> None:
        self.shared.save(row.name, row)

    @property
    def overall(self) -> Overall:
        return self.shared.read(Overall, "") or Overall()

    def stop(self, name: str) -> None:
        with self.shared.changing(Overall, "") as overall:
            overall.stopped_by = overall.stopped_by or name

    def is_first_to_conclude(self) -> bool:
        with self.shared.changing(Overall, "") as overall:
            is_first, overall.concluded = not overall.concluded, True
        return is_first

    def first_visits(self, peers: list[str]) -> list[str]:
        with self.shared.changing(Overall, "") as overall:
            fresh = [peer for peer in peers if peer not in overall.visited]
            overall.visited.update(fresh)
        return fresh

    def note_unreachable(self, name: str) -> set[str]:
        """Returns all that are known to be."""
        with self.shared.changing(Overall, "") as overall:
            overall.unreachable.add(name)
        return overall.unreachable

    def claim(self, newest: int) -> int:
        """This rollout's number: unique, and above `newest` even if another controller's clock is ahead of ours."""
        number = max(time.time_ns() // 10**6, newest // _TIE_BREAK + 1) * _TIE_BREAK + secrets.randbelow(_TIE_BREAK)
        with self.shared.changing(Overall, "") as overall:
            claim = overall.claim = overall.claim or number
        return claim


def _place_of(task: t.Any) -> str:
    """The lines of the includes that led to the task's role. With none, the play's `roles` has it."""
    lines, include = [], task.get_first_parent_include()
    while include:
        if include._role is not task._role:
            lines.append(include.get_path())
        include = include.get_first_parent_include()
    return " ".join(lines) or task._role._uuid
