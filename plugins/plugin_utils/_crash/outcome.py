"""What a trial found."""

from __future__ import annotations

from dataclasses import dataclass, field

from ...module_utils._host.crash import Entry
from .compare import Difference, State
from .points import Point
from .tasks import TaskRecord

CLEAN_AGAIN = Point(label="uncrashed, again")  # What differs between the two clean runs is noise.


@dataclass
class Outcome:
    point: Point
    again: Point | None = None  # where the recovery was crashed
    error: str = ""  # a stable code; empty if the trial passed
    message: str = ""
    seconds: float = 0
    artifacts: str = ""
    verifiable: bool = False  # whether FIRST_PHASE=VERIFY can use those
    found: list[Entry] = field(default_factory=list)  # the points of the last run that was left to finish
    tasks: list[TaskRecord] = field(default_factory=list)  # of that run
    state: State = field(default_factory=dict)  # kept for the first clean run alone
    differences: list[Difference] = field(default_factory=list)  # from that state
    missed: list[TaskRecord] = field(default_factory=list)  # handlers and changes that the crash cost
    failed_task: TaskRecord | None = None  # of the step that failed
    failed_in_run: bool = False  # whether that task is one of the playbook under test

    @property
    def lost_handlers(self) -> list[TaskRecord]:
        return [record for record in self.missed if record.is_handler]

    @property
    def order(self) -> tuple[str, int, bool, int]:
        return self.point.host, self.point.number, self.point.is_during, self.again.number if self.again else -1

    @property
    def number(self) -> str:
        first = f"{self.point.number}~" if self.point.is_during else str(self.point.number)
        return f"{first}+{self.again.number}" if self.again else first

    @property
    def label(self) -> str:
        return f"{self.point.label}, then recovery {self.again.label}" if self.again else self.point.label

    @property
    def title(self) -> str:
        return f"{self.point.host} {self.number} {self.label}".strip()
