"""What the hosts of one play know of each other. Its workers are forks, so they share it through files.

A host's own progress is never here: that passes from task to task in their results. The files are in the private
directory of one ansible-playbook process, and only its own workers read them, so the records are pickled.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import pickle
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._host.locks import locked
from .._remote import Remote
from .._run import run_dir

_T = t.TypeVar("_T")
_LONGEST_WAIT = 3600  # seconds


@dataclass(frozen=True)
class SharedState:
    """Each play has its own: a host of another play may be less trusted, and its failures may have been fixed."""

    directory: Path

    @classmethod
    def of(cls, remote: Remote, scope: str = "") -> SharedState:
        return cls(run_dir() / f"play-{remote.play._uuid}{scope}")

    def read(self, kind: type[_T], name: str) -> _T | None:
        try:
            return t.cast("_T", pickle.loads(self.path(kind.__name__, name).read_bytes()))
        except FileNotFoundError:
            return None

    def every(self, kind: type[_T]) -> list[_T]:
        return [pickle.loads(path.read_bytes()) for path in sorted(self.directory.glob(f"{kind.__name__}-*"))]

    def save(self, name: str, record: object) -> None:
        path = self.path(type(record).__name__, name)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_bytes(pickle.dumps(record))
        draft.replace(path)

    @contextlib.contextmanager
    def changing(self, kind: type[_T], name: str) -> t.Iterator[_T]:
        """Yield the record, or a new one, and save it. No other worker changes it meanwhile."""
        with self.lock(f"{kind.__name__} {name}"):
            record = self.read(kind, name) or kind()
            yield record
            self.save(name, record)

    def lock(self, name: str) -> t.ContextManager[int]:
        """It lasts for one task at most. The kernel frees it if that worker dies."""
        return locked(self.path("lock", name), _LONGEST_WAIT)

    def path(self, kind: str, name: str) -> Path:
        self.directory.mkdir(0o700, parents=True, exist_ok=True)
        return self.directory / f"{kind}-{hashlib.sha256(name.encode()).hexdigest()[:20]}"
