"""The other units that a turn stops along with the service or with epmd. systemd does not start them again."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError
from ..._core.files import read_note
from ..._host.home import Home
from ..._host.notes import write_note
from .commands import Command
from .turn_job import notes_of


@dataclass(frozen=True)
class StoppedUnits:
    """A note of them, which outlives a killed turn. Only the user who stops them can write it."""

    home: Home

    @property
    def names(self) -> list[str]:
        return list(read_note(self._path).get("units", ()))

    def add(self, names: t.Collection[str]) -> None:
        """Note these units before they are stopped."""
        if names:
            write_note(self._path, {"units": sorted({*self.names, *names})})

    def start_again(self, seconds: float) -> None:
        for name in self.names:
            try:
                Command(["systemctl", "start", "--", name]).run("restart", seconds)
            except BeamError as error:
                cause = f"{name} was stopped for this host's turn, and did not start again."
                raise BeamError(error.code, cause, f"Read `journalctl -u {name}`.", **error.details) from None
        self._path.unlink(missing_ok=True)

    @property
    def _path(self) -> Path:
        return notes_of(self.home) / "stopped-units"
