"""Finding and storing the artifacts that a lock file names. The lock vouches for them, so they need no signature."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from .. import _artifacts
from .._artifacts import Artifact
from .._cache.cache import Cache, CacheEntry, Outages
from .entries import LockedRuntime


@dataclass(frozen=True)
class LockedArtifacts:
    caches: t.Sequence[Cache]  # in the order in which to ask them
    outages: Outages

    def find(self, entry: LockedRuntime) -> Artifact | None:
        """Return the first copy that has not been set aside. Its content is checked only when it is used."""
        for cache in self._reachable() if entry.artifact else ():
            with self.outages.tolerated(cache):
                for found in filter(None, _copies(cache, entry)):
                    if not _artifacts.why_set_aside(cache, found):
                        return Artifact.in_cache(cache, found)
        return None

    def find_sound(self, entry: LockedRuntime) -> Artifact | None:
        """As find(), but each copy is checked now, and a damaged one is passed over with a warning."""
        while artifact := self.find(entry):
            if _artifacts.is_sound(artifact, self.outages.warn):
                return artifact
        return None

    def store(self, entry: LockedRuntime, path: Path) -> None:
        """In the first cache that can be written."""
        for cache in self._reachable():
            if not cache.writable:
                self.outages.warn(
                    f"The build cache {cache.location} is read only here, so the artifact of OTP {entry.version} is "
                    "kept on this controller. Other controllers must fetch it from its origin."
                )
                continue
            with self.outages.tolerated(cache):
                _artifacts.publish(cache, _identity(entry), path, {})
                return
        causes = filter(None, map(self.outages.why_down, self.caches))
        raise BeamError(Code.CACHE_UNAVAILABLE, " ".join(["No build cache could store the artifact.", *causes]))

    def _reachable(self) -> list[Cache]:
        return [cache for cache in self.caches if not self.outages.why_down(cache)]


def _copies(cache: Cache, entry: LockedRuntime) -> t.Iterator[CacheEntry | None]:
    """An artifact that was made again may be compressed otherwise. Then a signature must vouch for it."""
    yield cache.find_by_checksum(entry.artifact_sha256)
    yield cache.find_if_trusted(_identity(entry))


def _identity(entry: LockedRuntime) -> dict[str, object]:
    """No other build has it, so the cache never replaces the artifact."""
    return {"version": entry.version, "digest": entry.digest}
