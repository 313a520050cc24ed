"""A home that may be created and changed."""

from __future__ import annotations

import contextlib
import typing as t

from .._core.errors import BeamError, Code
from .._core.home import ReadOnlyHome, notes_dir
from .._core.owners import owner_on_the_way
from . import durable
from .locks import locked


class Home(ReadOnlyHome):
    def create(self) -> None:
        durable.make_dirs(self.root, "home")
        if not self.run_dir.is_dir() and (intruder := owner_on_the_way(self.root)):
            raise BeamError(
                Code.PERMISSION_DENIED, f"{intruder.name} created {self.root} while this task ran.", "Run again."
            )
        durable.make_dirs(self.run_dir, "home")

    def create_notes_dir(self) -> None:
        self.create()
        notes_dir(self).mkdir(exist_ok=True)

    @contextlib.contextmanager
    def lock(self) -> t.Iterator[None]:
        """Held briefly for every change to the store, its links, the state and the holds."""
        self.create()
        with locked(self.run_dir / "home.lock"):
            yield
