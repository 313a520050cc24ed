"""Moving builds between hosts and the cache."""

from __future__ import annotations

import typing as t
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from ..module_utils._core import platform
from ..module_utils._core.errors import BeamError, Code
from ..module_utils._core.manifest import sha256_file
from ..module_utils._core.platform import Platform
from ..module_utils._host.change import Result
from ..module_utils._otp.methods.registry import SOURCE
from ..module_utils._otp.model.provenance import Provenance
from ..module_utils._otp.model.request import Request
from ._cache.cache import Cache, CacheEntry, key_of
from ._cache.layout import Identity
from ._play.shared import SharedState, run_dir
from ._remote import Remote


@dataclass
class _OlderEntry:
    searched: bool = False
    entry: CacheEntry | None = None


class Artifact(t.NamedTuple):
    sha256: str
    file: t.Callable[[], Path]  # Gives a checked copy on the controller.
    url: str | None = None  # Where a host may get it directly.
    provenance: Provenance = Provenance(SOURCE)

    @classmethod
    def in_cache(cls, cache: Cache, entry: CacheEntry) -> Artifact:
        provenance = Provenance.from_record(entry.manifest.get("facts") or {})
        return cls(entry.sha256, lambda: cache.local_file(entry, run_dir()), cache.direct_url(entry), provenance)


def identity_of(request: Request, host: Platform, method: str = SOURCE) -> dict[str, object]:
    """All that two hosts must agree on to share a build."""
    source, series = request.expected_source.removeprefix("sha256:"), platform.series(host)
    identity: dict[str, object] = {"version": request.version, "platform": dict(series), "options": request.options}
    if request.digest:
        identity["digest"] = request.digest
    return {**identity, "source": source} if method == SOURCE else {**identity, "method": method}


def find(cache: Cache, identity: Identity, host: Platform) -> CacheEntry | None:
    """Look up a build for this host. Earlier releases published theirs under the builder's point release."""
    entry, releases = cache.find(identity), platform.point_releases(host)
    if entry or not releases:
        return entry
    # Nothing is published under those names any more, so one search serves all the hosts of a run.
    with _shared().changing(_OlderEntry, repr((cache.key, key_of(identity), host["release"]))) as older:
        if not older.searched:
            found = (cache.find_if_trusted({**identity, "platform": dict(release)}) for release in releases)
            older.entry, older.searched = next(filter(None, found), None), True
    return older.entry


def collect(remote: Remote, args: t.Mapping[str, object], path: Path) -> Result:
    """Have a host pack its build, and bring it to `path`. Returns what the host says of it."""
    packed = remote.pull(lambda dest: remote.call("otp_artifact", **args, state="packed", dest=dest), path)
    if packed["checksum"] != f"sha256:{sha256_file(path)}":
        raise BeamError(Code.DOWNLOAD_FAILED, f"The artifact of {remote.name} changed on its way.", "Run again.")
    return packed


def install(remote: Remote, args: t.Mapping[str, object], artifact: Artifact) -> Result:
    """The host pulls the artifact itself if it can; else the controller brings it."""
    args = {**args, "method": "cache", "checksum": f"sha256:{artifact.sha256}"}
    if artifact.url:
        try:
            return remote.finish("otp_unpack", {**args, "url": artifact.url, "retries": 0, "stall_timeout": 10})
        except BeamError as error:
            if error.code not in (Code.DOWNLOAD_FAILED, Code.CHECKSUM_MISMATCH, Code.INSECURE_URL):
                raise
    # Unpacking has no progress to show, and polls would only slow a host that is busy.
    return remote.finish("otp_unpack", {**args, "url": file_url(remote.push(artifact.file()))}, quiet_for=120)


def file_url(path: str) -> str:
    return f"file://{urllib.parse.quote(path)}"


def _shared() -> SharedState:
    return SharedState(run_dir() / "artifacts")
