"""The directory on a host that holds all we store."""

from __future__ import annotations

import hashlib
import os
import typing as t
from dataclasses import dataclass
from pathlib import Path

from .errors import BeamError, Code
from .owners import User, owner_on_the_way

SYSTEM_HOME = "/opt/erlmcp"

_Home = t.TypeVar("_Home", bound="ReadOnlyHome")

SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class ReadOnlyHome:
    root: Path
    cache_dir: Path
    build_dir: Path
    owner: User | None = None  # When we are root: the other user who can change it.

    @classmethod
    def at(
        cls: type[_Home], home: str | None = None, cache_dir: str | None = None, build_dir: str | None = None
    ) -> _Home:
        home = home or (SYSTEM_HOME if os.geteuid() == 0 else "~/.erlmcp")
        root = _absolute(home)
        # The env.sh of another home, such as the system's, speaks for that home alone.
        sourced = os.environ.get("ERLMCP_OTP_INSTALL_PREFIX", "")
        env: t.Mapping[str, str] = {} if sourced.endswith("/current") and sourced != f"{root}/current" else os.environ
        return cls(
            root,
            _absolute(cache_dir or env.get("ERLMCP_OTP_CACHE_DIR") or str(root / "cache")),
            _absolute(build_dir or env.get("ERLMCP_OTP_BUILD_DIR") or str(root / "build")),
            owner_on_the_way(os.path.expanduser(home)),
        )

    @property
    def run_dir(self) -> Path:
        """Locks and notes about running processes. Nothing here has to outlive a reboot."""
        return self.root / "run"

    def link(self, version: str) -> Path:
        """The published path of a version: `bin/erl` is below it."""
        return self.root / f"otp-{version}"

    def memory_dir(self, uid: int) -> Path:
        """Where that user's sessions of the `memory` backend are."""
        return SHARED_MEMORY / f"erlmcp-{uid}-{hashlib.sha256(os.fsencode(self.root)).hexdigest()[:16]}"

    def is_read_only(self) -> bool:
        return self.root.exists() and bool(os.statvfs(self.root).f_flag & os.ST_RDONLY)


def notes_dir(home: ReadOnlyHome) -> Path:
    """Where the notes about attempts, jobs and verifications are."""
    return home.run_dir / "otp"


def listed(home: ReadOnlyHome, kind: str) -> list[str]:
    """The names of the notes of one kind: attempt, job or pass."""
    return sorted(path.name.partition("-")[2] for path in notes_dir(home).glob(f"{kind}-*"))


def _absolute(text: str) -> Path:
    path = os.path.expanduser(text)
    if not os.path.isabs(path):
        raise BeamError(Code.INVALID_INPUT, f"{text!r} is not an absolute path.", "Begin it with / or ~/.")
    return Path(os.path.realpath(path))
