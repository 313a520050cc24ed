"""Elixir's and rebar3's downloads, as the controller locks and bundles them."""

from __future__ import annotations

from pathlib import Path

from ...module_utils._host.http import Client
from ...module_utils._host.urls import redact
from ...module_utils._otp.companions.releases import Release
from ...module_utils._otp.model.request import sha256_of
from ...module_utils._otp.transfer.download import Checksum, download
from .. import _https
from .._lockfile.entries import CompanionKey, LockedCompanion
from .._play.config import controller_ca
from .._play.shared import run_dir
from .._remote import Remote
from .._role.companions import Companion


def entry_for(remote: Remote, host: str, companion: Companion, key: CompanionKey) -> LockedCompanion:
    url = remote.variable_of(host, f"otp_{companion.name}_url")
    release = Release.from_params(companion._replace(url=url)._asdict(), int(key.otp_major))
    return LockedCompanion(redact(release.url), f"sha256:{release.sha256 or release.published_sha256(_client(remote))}")


def fetched(remote: Remote, key: CompanionKey, entry: LockedCompanion) -> Path:
    """A checked copy. The variable's URL comes first, since the lock's has no credentials."""
    urls = [entry.origin]
    if url := remote.variable(f"otp_{key.name}_url"):
        named = Companion(key.name, key.version, entry.checksum, url)
        urls.insert(0, Release.from_params(named._asdict(), int(key.otp_major)).url)
    checksum = Checksum(sha256_of(entry.checksum), "the lock file")
    path = run_dir() / f"companion-{checksum.sha256}"
    download(_client(remote), urls, path, checksum, lambda **_progress: None)
    return path


def _client(remote: Remote) -> Client:
    return _https.client(controller_ca(remote.variable("otp_controller_ca_path"), remote.variable("otp_ca_path")), 30)
