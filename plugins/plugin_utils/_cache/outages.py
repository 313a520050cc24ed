"""A cache that is down costs time and nothing else. It gets one warning, and the play does not wait for it again."""

from __future__ import annotations

import contextlib
import typing as t
from dataclasses import dataclass

from ...module_utils._core.errors import BeamError, Code
from .._play.shared import SharedState
from .cache import Cache


class _Outage(t.NamedTuple):
    message: str


@dataclass(frozen=True)
class Outages:
    shared: SharedState
    warn: t.Callable[[str], None]

    def why_down(self, cache: Cache | None) -> str:
        """Return the message of the cache's outage. Empty if it has had none."""
        outage = self.shared.read(_Outage, cache.key) if cache else None
        return outage.message if outage else ""

    @contextlib.contextmanager
    def tolerated(self, cache: Cache | None) -> t.Iterator[Cache | None]:
        """Yield the cache, or None if it is known to be down. An outage ends the block with a warning."""
        try:
            yield None if self.why_down(cache) else cache
        except BeamError as error:
            if not cache or error.code is not Code.CACHE_UNAVAILABLE:
                raise
            self.warn(error.message)
            self.shared.save(cache.key, _Outage(error.message))
