"""The record in a trial's artifacts, with which FIRST_PHASE=VERIFY verifies its snapshot again."""

from __future__ import annotations

import dataclasses
import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.files import read_record
from ...module_utils._host.durable import encode_record
from .plan import Crash, invalid

SNAPSHOT = "snapshot"
_RECORD = "trial.json"


class KeptTrial(t.NamedTuple):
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
