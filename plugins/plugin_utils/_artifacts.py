"""Moving builds between hosts and the cache."""

from __future__ import annotations

import errno
import os
import shutil
import typing as t
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

from ansible.errors import AnsibleError

from ..module_utils._core import platform
from ..module_utils._core.errors import BeamError, Code
from ..module_utils._core.manifest import sha256_file
from ..module_utils._core.platform import Platform
from ..module_utils._host.change import Result
from ..module_utils._otp.methods.registry import CACHE, SOURCE
from ..module_utils._otp.model.provenance import Provenance
from ..module_utils._otp.model.request import Request
from . import _disk
from ._cache.cache import Cache, CacheEntry, key_of
from ._cache.layout import Identity, UnusableCopy
from ._play.shared import SharedState, run_dir
from ._remote import Remote


@dataclass
class _OlderEntry:
    searched: bool = False
    entry: CacheEntry | None = None


@dataclass
class _Copy:
    """What this run knows of one artifact in one cache."""

    problem: str = ""  # While there is one, the copy is set aside: no host is offered it.
    replacements: int = 0


class Artifact(t.NamedTuple):
    sha256: str
    file: t.Callable[[], Path]  # Gives a checked copy on the controller, or raises UnusableCopy.
    url: str | None = None  # Where a host may get it directly.
    provenance: Provenance = Provenance(SOURCE)

    @classmethod
    def in_cache(cls, cache: Cache, entry: CacheEntry) -> Artifact:
        provenance = Provenance.from_record(entry.manifest.get("facts") or {})
        return cls(entry.sha256, lambda: _checked_copy(cache, entry), cache.direct_url(entry), provenance)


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


def why_set_aside(cache: Cache, entry: CacheEntry) -> str:
    """Return what this run has found wrong with the cache's copy of an artifact. Empty if nothing."""
    return (_shared().read(_Copy, _copy_name(cache, entry)) or _Copy()).problem


def publish(cache: Cache, identity: Identity, path: Path, facts: t.Mapping[str, t.Any]) -> None:
    """Put a build into the cache. If it replaces a copy that was set aside, hosts are offered it again."""
    entry = cache.publish(identity, path, facts)
    with _shared().changing(_Copy, _copy_name(cache, entry)) as copy:
        copy.problem, copy.replacements = "", copy.replacements + bool(copy.problem)


def is_sound(artifact: Artifact, warn: t.Callable[[str], None]) -> bool:
    """Check an artifact's content now. A copy that cannot be used is set aside, with a warning."""
    try:
        artifact.file()
    except UnusableCopy as error:
        warn(set_aside_warning(error))
        return False
    return True


def set_aside_warning(error: UnusableCopy) -> str:
    return f"{error.cause} It is set aside, and the runtime comes from elsewhere."


def collect(remote: Remote, args: t.Mapping[str, object], path: Path) -> Result:
    """Have a host pack its build, and bring it to `path`. Returns what the host says of it."""
    try:
        packed = remote.pull(lambda dest: remote.call("otp_artifact", **args, state="packed", dest=dest), path)
    except AnsibleError:
        # A connection plugin says only that the transfer failed. The part that arrived would keep the disk full.
        is_full = shutil.disk_usage(path.parent).free < 2**20
        path.unlink(missing_ok=True)
        if is_full:
            raise _disk.explain(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))) from None
        raise
    if packed["checksum"] != f"sha256:{sha256_file(path)}":
        raise BeamError(Code.DOWNLOAD_FAILED, f"The artifact of {remote.name} changed on its way.", "Run again.")
    return packed


def install(remote: Remote, args: t.Mapping[str, object], artifact: Artifact) -> Result:
    """Have otp_unpack stage an artifact."""
    return deliver(
        remote, artifact, lambda how, quiet: remote.finish("otp_unpack", {**args, **how, "method": CACHE}, quiet)
    )


def deliver(remote: Remote, artifact: Artifact, unpack: t.Callable[[Result, float], Result]) -> Result:
    """The host pulls the artifact itself if it can; else the controller brings it.

    `unpack` is given the options that say where the file is, and the seconds for which to show no progress.
    """
    checksum = f"sha256:{artifact.sha256}"
    if artifact.url:
        try:
            return unpack({"url": artifact.url, "checksum": checksum, "retries": 0, "stall_timeout": 10}, 5)
        except BeamError as error:
            if error.code not in (Code.DOWNLOAD_FAILED, Code.CHECKSUM_MISMATCH, Code.INSECURE_URL):
                raise
    # Unpacking has no progress to show, and polls would only slow a host that is busy.
    return unpack({"url": file_url(remote.push(artifact.file())), "checksum": checksum}, 120)


def file_url(path: str) -> str:
    return f"file://{urllib.parse.quote(path)}"


def _checked_copy(cache: Cache, entry: CacheEntry) -> Path:
    name = _copy_name(cache, entry)
    copy = _shared().read(_Copy, name) or _Copy()
    try:
        # A failure stands for all who ask with the same directory, so each cache and each replacement has its own.
        return cache.local_file(entry, _shared().path("copy", f"{name} {copy.replacements}"))
    except BeamError as error:
        if error.code not in (Code.CHECKSUM_MISMATCH, Code.CACHE_UNAVAILABLE):
            raise
        _shared().save(name, _Copy(error.cause, copy.replacements))
        raise UnusableCopy(error.code, error.cause, error.remedy) from None


def _copy_name(cache: Cache, entry: CacheEntry) -> str:
    return f"{cache.key} {entry.sha256}"


def _shared() -> SharedState:
    return SharedState(run_dir() / "artifacts")
