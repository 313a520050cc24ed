"""Finding and storing the artifacts that a lock file names. The lock vouches for them, so they need no signature."""

from __future__ import annotations

import contextlib
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from .. import _artifacts
from .._artifacts import Artifact
from .._cache.cache import Cache, CacheEntry
from .._play.shared import SharedState, run_dir
from .entries import LockedRuntime


@dataclass
class _Down:
    """A cache that is not waited for again in this run."""

    message: str


@dataclass(frozen=True)
class LockedArtifacts:
    caches: t.Sequence[Cache]  # in the order in which to ask them
    warn: t.Callable[[str], None]

    def find(self, entry: LockedRuntime) -> Artifact | None:
        """Return the first copy that has not been set aside. Its content is checked only when it is used."""
        for cache in self._reachable() if entry.artifact else ():
            with self._tolerating_an_outage(cache):
                for found in filter(None, _copies(cache, entry)):
                    if not _artifacts.why_set_aside(cache, found):
                        return Artifact.in_cache(cache, found)
        return None

    def find_sound(self, entry: LockedRuntime) -> Artifact | None:
        """As find(), but each copy is checked now, and a damaged one is passed over with a warning."""
        while artifact := self.find(entry):
            if _artifacts.is_sound(artifact, self.warn):
                return artifact
        return None

    def store(self, entry: LockedRuntime, path: Path) -> None:
        """In the first cache that can be written."""
        for cache in self._reachable():
            if not cache.writable:
                self.warn(
                    f"The build cache {cache.location} is read only here, so the artifact of OTP {entry.version} is "
                    "kept on this controller. Other controllers must fetch it from its origin."
                )
                continue
            with self._tolerating_an_outage(cache):
                _artifacts.publish(cache, _identity(entry), path, {})
                return
        causes = [down.message for cache in self.caches if (down := _outages().read(_Down, cache.key))]
        raise BeamError(Code.CACHE_UNAVAILABLE, " ".join(["No build cache could store the artifact.", *causes]))

    def _reachable(self) -> list[Cache]:
        return [cache for cache in self.caches if not _outages().read(_Down, cache.key)]

    @contextlib.contextmanager
    def _tolerating_an_outage(self, cache: Cache) -> t.Iterator[None]:
        try:
            yield
        except BeamError as error:
            if error.code is not Code.CACHE_UNAVAILABLE:
                raise
            self.warn(error.message)
            _outages().save(cache.key, _Down(error.message))


def _copies(cache: Cache, entry: LockedRuntime) -> t.Iterator[CacheEntry | None]:
    """An artifact that was made again may be compressed otherwise. Then a signature must vouch for it."""
    yield cache.find_by_checksum(entry.artifact_sha256)
    yield cache.find_if_trusted(_identity(entry))


def _identity(entry: LockedRuntime) -> dict[str, object]:
    """No other build has it, so the cache never replaces the artifact."""
    return {"version": entry.version, "digest": entry.digest}


def _outages() -> SharedState:
    return SharedState(run_dir() / "caches")
