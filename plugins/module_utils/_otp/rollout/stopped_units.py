"""The other units that a turn stops along with the service or with epmd. systemd does not start them again."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.files import read_note
from ..._host.durable import write_note
from ..._host.home import Home
from ..inspection import units
from ..store import apply
from . import systemd
from .commands import Command
from .turn_job import notes_of


@dataclass(frozen=True)
class StoppedUnits:
    """The note of them, which outlives a killed turn. Only the user who stops them can write it."""

    home: Home

    @property
    def names(self) -> list[str]:
        return list(read_note(self._path).get("units", ()))

    def add(self, names: t.Collection[str]) -> None:
        """Note these units before they are stopped."""
        if names:
            with apply.unless_full():  # A rollback must work on a full disk.
                write_note(self._path, {"units": sorted({*self.names, *names})})

    def start_port_mappers(self, seconds: float) -> None:
        """Start those that run epmd, which the service may need. start_again() reports one that fails."""
        for name in self.names:
            if "/epmd " in units.show([name], "ExecStart")[0].get("ExecStart", ""):
                _start(name, seconds)

    def start_again(self, seconds: float) -> BeamError | None:
        """Start each of them. Those that fail stay in the note, and are named in the error that is returned."""
        noted = self.names
        failed = [name for name in noted if not _start(name, seconds)]
        if noted:
            write_note(self._path, {"units": failed})
        if not failed:
            return None
        return BeamError(
            Code.COMMAND_FAILED,
            f"These units were stopped for this host's turn, and did not start again: {', '.join(failed)}.",
            f"Read `journalctl -u {failed[0]}`, and run again. To leave them stopped, remove {self._path}.",
        )

    @property
    def _path(self) -> Path:
        return notes_of(self.home) / "stopped-units"


def _start(name: str, seconds: float) -> bool:
    """Start a unit, unless it runs or the user has removed it since. A one-off job is not waited for."""
    try:
        (unit,) = units.show([name], "LoadState", "ActiveState", "Type")
        if unit["LoadState"] == "loaded" and unit["ActiveState"] not in systemd.RUNNING:
            options = ["--no-block"] if unit.get("Type") == "oneshot" else []
            Command(["systemctl", "start", *options, "--", name]).run("restart", seconds)
    except BeamError:
        return False
    return True
