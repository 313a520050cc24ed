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
    spec = context.spec
    elixir = spec.elixir_version
    if elixir is None and spec.elixir_from_version_file:
        elixir = spec.elixir_in_file
    both = (
        Companion("rebar3", spec.rebar3_version, spec.rebar3_checksum, context.access.rebar3_url),
        Companion("elixir", elixir, spec.elixir_checksum, context.access.elixir_url),
    )
    return [companion for companion in both if companion.version is not None]


def mention_ignored(context: RoleContext) -> None:
    spec = context.spec
    if spec.elixir_in_file and not spec.elixir_from_version_file:
        context.warn(
            f"{spec.version_file} also names Elixir {spec.elixir_in_file}, which the role does not install unless you "
            "set otp_elixir_from_version_file: true."
        )


def locked(context: RoleContext, companion: Companion, otp_version: str) -> LockedCompanion | None:
    """None if the run is not locked. Raises if the lock lacks it."""
    lock, key = locking.lock_of(context.spec), companion.key(otp_version)
    if lock is not None and not companion.is_locked_as(lock.companions.get(key)):
        raise locking.lacking(context.spec, f"{key} with that checksum" if key in lock.companions else key)
    return None if lock is None else lock.companions[key]


def install(context: RoleContext, companions: list[Companion], otp_version: str) -> list[Result]:
    return [_install(context, companion, otp_version) for companion in companions]


def _install(context: RoleContext, companion: Companion, otp_version: str) -> Result:
    spec, call = context.spec, context.remote.call_until_it_lives
    entry = locked(context, companion, otp_version)
    arguments = {**companion._asdict(), "home": spec.home, "ca_path": spec.ca_path, "otp_version": otp_version}
    if entry:
        arguments["checksum"] = entry.checksum
    if not entry or not spec.bundle:
        return call("otp_companion", **arguments)
    path = Bundle.checked(spec.bundle).root / companion_name(entry)
    try:  # A host that has it reads no file, and one that is the controller reads the bundle's.
        return call("otp_companion", **{**arguments, "url": path.as_uri()})
    except BeamError as error:
        if error.code not in (Code.DOWNLOAD_FAILED, Code.PERMISSION_DENIED, Code.CHECKSUM_MISMATCH):
            raise
    return call("otp_companion", **{**arguments, "url": Path(context.remote.push(path)).as_uri()})
