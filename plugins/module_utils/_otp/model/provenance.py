"""Where a runtime came from. It travels with an artifact, so that a copy is judged as its original is."""

from __future__ import annotations

import typing as t

from ..._core.tree import Seal, recorded_url


class Provenance(t.NamedTuple):
    method: str  # that first obtained it, so never `cache`
    url: str | None = None
    checksum: str | None = None  # of the download; for a compile, sha256:<hex> of the source or git:<commit>
    revision: str | None = None
    backports: list[str] | None = None

    @classmethod
    def of(cls, seal: Seal) -> Provenance:
        if seal.source:
            return cls("source", checksum=seal.source)
        return cls(seal.method, seal.url, seal.checksum, seal.revision, seal.backports)

    @classmethod
    def from_record(cls, record: t.Mapping[str, t.Any]) -> Provenance:
        """Earlier releases shared only compiled builds, and recorded no method."""
        found = cls(record.get("method", "source"), *(record.get(name) for name in cls._fields[1:]))
        return found._replace(url=recorded_url(found.method, found.url))
