"""What a trial found, and the record of it that is kept with its artifacts."""

from __future__ import annotations

import dataclasses
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.files import read_record
from ...module_utils._host.crash import Entry
from ...module_utils._host.durable import encode_record
from .compare import Difference, State
from .plan import Crash, invalid
from .points import Point
from .tasks import TaskRecord

CLEAN_AGAIN = Point(label="uncrashed, again")  # What differs between the two clean runs is noise.

SNAPSHOT = "snapshot"
_RECORD = "trial.json"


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


class KeptTrial(t.NamedTuple):
    """The record in a trial's artifacts, with which FIRST_PHASE=VERIFY verifies its snapshot again."""

    directory: Path
    work: Path  # where the work directory was
    told: Crash

    def write(self) -> None:
        record = {"work": str(self.work), "point": dataclasses.asdict(self.told)}
        (self.directory / _RECORD).write_bytes(encode_record(record))

    @classmethod
    def read(cls, given: str) -> KeptTrial:
        """`given` is a trial's directory, or the snapshot in it."""
        directory = Path(given).resolve()
        if directory.name == SNAPSHOT:
            directory = directory.parent
        record = read_record(directory / _RECORD) if given else None
        if record is None or not (directory / SNAPSHOT).is_dir():
            raise invalid(
                "FIRST_PHASE=VERIFY needs a kept trial that had a verify step, on local hosts. "
                "Set FIRST_WORK_DIR to the directory that the report gives as `artifacts`."
            )
        try:
            return cls(directory, Path(record["work"]), _crash(record["point"]))
        except (KeyError, TypeError):
            raise BeamError(Code.CORRUPT_STATE, f"{directory / _RECORD} is corrupt.", "Run the sweep again.") from None


def _crash(fields: t.Mapping[str, t.Any]) -> Crash:
    recovery = fields["recovery"] and _crash(fields["recovery"])
    return Crash(**{**fields, "passed": tuple(fields["passed"]), "recovery": recovery})
