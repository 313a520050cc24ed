"""A cache that any HTTPS server offers, read only."""

from __future__ import annotations

import typing as t
import urllib.parse
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.http import chunks
from ...module_utils._host.urls import redact
from .. import _https
from .layout import CacheEntry, pour, unavailable


class Web:
    def __init__(self, location: str, ca_path: str | None) -> None:
        self._location = location
        self._client = _https.client(ca_path)

    def copy(self, name: str, stream: t.BinaryIO, limit: int) -> bool:
        url = self._url(name)

        def get() -> None:
            with self._client.open(url) as reply:
                pour(chunks(reply), stream, limit)

        try:
            self._client.retrying(url, get)
        except BeamError as error:
            status = error.details.get("status")
            if status in (404, 410):
                return False
            cause = f"It answered HTTP {status}. Check the address and the credentials." if status else error.message
            raise unavailable(redact(self._location), cause) from None
        return True

    def url(self, name: str) -> str | None:
        return None if _https.has_credentials(self._location) else self._url(name)

    def publish(self, entry: CacheEntry, file: Path, envelope: bytes) -> None:
        raise BeamError(
            Code.INVALID_INPUT, "An https:// cache is read only.", "Publish to the directory or bucket behind it."
        )

    def _url(self, name: str) -> str:
        parts = urllib.parse.urlsplit(self._location)
        return parts._replace(path=f"{parts.path.rstrip('/')}/{name}").geturl()
