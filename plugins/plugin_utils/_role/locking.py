"""What the lock file or the bundle says about a host's request. The roles only read it."""

from __future__ import annotations

import hashlib
import json

from ...module_utils._core import platform
from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.versions import Wanted
from ...module_utils._otp.model.images import ImageName
from ...module_utils._otp.model.request import sha256_of
from .._lockfile import file
from .._lockfile.bundle import Bundle
from .._lockfile.entries import Lock, LockedRuntime, RuntimeKey
from .._play import overrides
from .config import RoleConfig
from .context import RoleContext, Target


def lock_of(config: RoleConfig) -> Lock | None:
    """None if the run is not locked."""
    if config.bundle:
        return Bundle.checked(config.bundle).lock()
    if not config.lock_file:
        return None
    path = file.path_of(config.lock_file)
    lock = file.read(path)
    if lock is None:
        cause = f"There is no lock file {path} on the controller."
        raise BeamError(Code.NOT_LOCKED, cause, "Check otp_lock_file, or write it with erlmcp.beam.lock.")
    return lock


def key_of(context: RoleContext, wanted: Wanted, host: Platform) -> RuntimeKey:
    """Return the key under which a runtime that this host obtains is locked. It may get the entry of another key."""
    return RuntimeKey(str(wanted), options_of(context), platform.label(host))


def digests(context: RoleContext, wanted: Wanted) -> dict[str, str] | None:
    """By platform, since the host's is not known before the first module has run. None if the run is not locked."""
    lock = lock_of(context.config)
    if lock is None:
        return None
    return {label: entry.digest for label, entry in lock.by_platform(str(wanted), options_of(context)).items()}


def is_locked(context: RoleContext) -> bool:
    return bool(context.overridden.get(overrides.LOCKED) or context.config.bundle or context.config.lock_file)


def target(context: RoleContext, wanted: Wanted, host: Platform) -> Target:
    """What a locked run is to install on this host."""
    entry = context.overridden.get(overrides.LOCKED) or _entry(context, key_of(context, wanted, host), host)
    return target_of(entry, host)


def target_of(entry: LockedRuntime, host: Platform) -> Target:
    commit = entry.checksum.removeprefix("git:") if entry.checksum.startswith("git:") else None
    return Target(entry.version, git_commit=commit, platform=host, locked=entry._asdict())


def lacking(config: RoleConfig, what: object, more: str = "") -> BeamError:
    if config.bundle:
        remedy = "Where there is a network, run erlmcp.beam.lock with these variables, and then erlmcp.beam.bundle."
        return BeamError(Code.NOT_LOCKED, f"The bundle {config.bundle} has no {what}.{more}", remedy)
    remedy = "Run erlmcp.beam.lock with these hosts and variables."
    return BeamError(Code.NOT_LOCKED, f"The lock file {config.lock_file} has no {what}.{more}", remedy)


def _entry(context: RoleContext, key: RuntimeKey, host: Platform) -> LockedRuntime:
    lock = lock_of(context.config) or Lock()
    found = lock.serving(key, host)
    if not found:
        near = [
            str(one) for one in sorted(lock.runtimes) if one.request == key.request or lock.serving(one, host) == one
        ]
        raise lacking(context.config, key, f" It has {'; '.join(near[:5])}." if near else "")
    entry = lock.runtimes[found]
    if not Wanted.parse(key.request).accepts(entry.version):
        cause = f"The lock file's entry for {found} has the version {entry.version}."
        raise BeamError(Code.BAD_LOCK_FILE, cause, "Remove that entry, and run erlmcp.beam.lock.")
    return entry


def options_of(context: RoleContext) -> str:
    """Only a hash of the values, which may be long or private."""
    config, request = context.config, context.request()
    asked = {
        **request.options.get("build", {}),
        **{name: one for name, one in request.options.items() if name != "build"},
    }
    if config.source_checksum and not config.git_ref:
        asked["source"] = sha256_of(config.source_checksum)
    if config.prebuilt_checksum:
        asked["prebuilt"] = sha256_of(config.prebuilt_checksum)
    if config.image:
        asked["image"] = str(ImageName.parse(config.image))
    digest = hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()
    return f"{', '.join(sorted(asked))} ({digest[:12]})" if asked else ""
