"""A cache in a directory on the controller, which several controllers may share."""

from __future__ import annotations

import time
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core.errors import BeamError
from ...module_utils._host import durable
from ...module_utils._host.locks import locked
from .layout import CacheEntry, pour, read_chunks

# Another run may have found an entry just before we replaced it, and still want its artifact.
_REPLACED_STAYS = 24 * 3600


@dataclass(frozen=True)
class Directory:
    root: Path

    def copy(self, name: str, stream: t.BinaryIO, limit: int) -> bool:
        try:
            with (self.root / name).open("rb") as source:
                pour(read_chunks(source), stream, limit)
        except FileNotFoundError:
            return False
        return True

    def url(self, name: str) -> None:
        return None

    def publish(self, entry: CacheEntry, file: Path, envelope: bytes) -> None:
        durable.make_dirs(self.root, "cache")
        with locked(self.root / ".lock", timeout=600, mode=0o660):
            self._sweep()
            manifest = self.root / entry.manifest_name
            with file.open("rb") as source, durable.new_file(self.root / entry.artifact_name, "cache-artifact") as copy:
                pour(read_chunks(source), copy, entry.size)
            replaced = self._artifact_of(manifest)
            if replaced and replaced != self.root / entry.artifact_name:
                durable.write_file(_replaced_mark(replaced), b"", "cache-replaced")
            durable.write_file(manifest, envelope, "cache-manifest")

    def _sweep(self) -> None:
        """We hold the lock, so every draft is a dead publisher's, as is an artifact that never had a manifest."""
        for part in ("artifacts", "manifests"):
            for draft in sorted(self.root.glob(f"{part}/.*.draft")):
                durable.remove(draft, "cache-leftover")
        try:
            wanted = {self._artifact_of(manifest) for manifest in self.root.glob("manifests/*.json")}
        except BeamError:
            return  # A newer release wrote here, and we cannot tell what it needs.
        for mark in sorted(self.root.glob("artifacts/*.replaced")):
            if time.time() - mark.stat().st_mtime > _REPLACED_STAYS:
                durable.remove(mark, "cache-leftover")
        # Only names that we would give: the user may have chosen a directory that holds other things.
        for artifact in sorted(self.root.glob(f"artifacts/{'[0-9a-f]' * 64}.tar.gz")):
            if artifact not in wanted and not _replaced_mark(artifact).exists():
                durable.remove(artifact, "cache-leftover")

    def _artifact_of(self, manifest: Path) -> Path | None:
        try:
            entry = CacheEntry.in_envelope(manifest.read_bytes(), str(manifest))
        except FileNotFoundError:
            return None
        return self.root / entry.artifact_name if entry else None


def _replaced_mark(artifact: Path) -> Path:
    return artifact.with_name(f"{artifact.name}.replaced")
