"""rebar3 and Elixir, within the role's last step, so that those who want neither pay for no task."""

from __future__ import annotations

import typing as t
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.versions import major
from ...module_utils._host.change import Result
from ...module_utils._otp.model.request import sha256_of
from .._lockfile.bundle import Bundle, companion_name
from .._lockfile.entries import CompanionKey, LockedCompanion
from .._version_file import version_of_tool
from . import locking
from .context import RoleContext


class Companion(t.NamedTuple):
    name: str
    version: object
    checksum: str | None
    url: str | None

    def key(self, otp_version: str) -> CompanionKey:
        return CompanionKey(self.name, str(self.version).strip().removeprefix("v"), str(major(otp_version)))

    def is_locked_as(self, entry: LockedCompanion | None) -> bool:
        return entry is not None and (not self.checksum or sha256_of(self.checksum) == sha256_of(entry.checksum))


def wanted(context: RoleContext) -> list[Companion]:
    config = context.config
    elixir = config.elixir_version
    if elixir is None and config.elixir_from_version_file:
        elixir = _elixir_in_version_file(context)
    both = (
        Companion("rebar3", config.rebar3_version, config.rebar3_checksum, config.rebar3_url),
        Companion("elixir", elixir, config.elixir_checksum, config.elixir_url),
    )
    return [companion for companion in both if companion.version is not None]


def mention_ignored(context: RoleContext) -> None:
    config = context.config
    if config.elixir_version is not None or context.overridden or config.elixir_from_version_file:
        return
    if version := _elixir_in_version_file(context):
        context.warn(
            f"{config.version_file} also names Elixir {version}, which the role does not install unless you set "
            "otp_elixir_from_version_file: true."
        )


def locked(context: RoleContext, companion: Companion, otp_version: str) -> LockedCompanion | None:
    """None if the run is not locked. Raises if the lock lacks it."""
    lock, key = locking.lock_of(context.config), companion.key(otp_version)
    if lock is not None and not companion.is_locked_as(lock.companions.get(key)):
        raise locking.lacking(context.config, f"{key} with that checksum" if key in lock.companions else key)
    return None if lock is None else lock.companions[key]


def install(context: RoleContext, companions: list[Companion], otp_version: str) -> list[Result]:
    return [_install(context, companion, otp_version) for companion in companions]


def _install(context: RoleContext, companion: Companion, otp_version: str) -> Result:
    config, call = context.config, context.remote.call_until_it_lives
    entry = locked(context, companion, otp_version)
    arguments = {**companion._asdict(), "home": config.home, "ca_path": config.ca_path, "otp_version": otp_version}
    if entry:
        arguments["checksum"] = entry.checksum
    if not entry or not config.bundle:
        return call("otp_companion", **arguments)
    path = Bundle.checked(config.bundle).root / companion_name(entry)
    try:  # A host that has it reads no file, and one that is the controller reads the bundle's.
        return call("otp_companion", **{**arguments, "url": path.as_uri()})
    except BeamError as error:
        if error.code not in (Code.DOWNLOAD_FAILED, Code.PERMISSION_DENIED, Code.CHECKSUM_MISMATCH):
            raise
    return call("otp_companion", **{**arguments, "url": Path(context.remote.push(path)).as_uri()})


def _elixir_in_version_file(context: RoleContext) -> str | None:
    if not context.config.version_file:
        return None
    return version_of_tool(context.remote.find_file("otp_version_file", context.config.version_file), "elixir")
