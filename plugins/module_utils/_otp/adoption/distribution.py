"""The distribution's Erlang packages, as an adoption must know and remove them."""

from __future__ import annotations

import typing as t
from pathlib import Path

from ..inspection.packaging import Revision
from ..provided.spec import PackageManager, PackageSpec

ROOTS = ("/usr/lib/erlang", "/usr/lib64/erlang")


class Distribution(t.Protocol):
    """For dpkg or for rpm."""

    @property
    def manager(self) -> PackageManager: ...

    def packages(self) -> list[str]:
        """The installed ones that are built from Erlang/OTP's source, also those that are half removed."""

    def files(self) -> set[str]:
        """Their files and directories."""

    def needs(self) -> list[str]:
        """What else they depend on."""

    def units_stopped_by_removal(self) -> list[str]:
        """Return the units of other packages that their removal scripts stop."""

    def revision(self) -> Revision: ...

    def objections(self) -> list[str]:
        """For each hold, pin or lock on them, and for an interrupted install: the cause and the remedy."""

    def exclusively(self, seconds: float) -> t.ContextManager[Distribution]:
        """Wait for an upgrade that is running, and keep the next one out."""

    def replace_with(self, spec: PackageSpec) -> None:
        """Exchange the packages in `spec.replaces` for the provided one. No dependency is ever unmet."""


def foreign_libraries(distribution: Distribution) -> list[str]:
    """What others have put on its code path. Our runtime would not find them."""
    top, own = distribution.manager.root, distribution.files()
    found = (f"{root}/lib/{path.name}" for root in ROOTS for path in _entries(top / root.lstrip("/") / "lib"))
    return [path for path in found if path not in own]


def _entries(directory: Path) -> list[Path]:
    """A removed package may leave an empty directory behind."""
    return [path for path in sorted(directory.glob("*")) if not path.is_dir() or any(path.glob("*/*"))]
