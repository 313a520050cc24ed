"""Which version the role's variables ask for."""

from __future__ import annotations

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.versions import Wanted, is_fork
from .._version_file import read_version_file
from .context import RoleContext


def wanted(context: RoleContext) -> Wanted:
    config = context.config
    if not config.version_file:
        return Wanted.parse(config.version)
    in_file = Wanted.parse(read_version_file(context.remote.find_file("otp_version_file", config.version_file)))
    if config.version is None or not context.has_chosen_version():
        return in_file
    given = Wanted.parse(config.version)
    for narrow, wide in ((in_file, given), (given, in_file)):
        if narrow.is_within(wide):
            return narrow
    raise BeamError(
        Code.INVALID_VERSION,
        f"otp_version is {given}, and {config.version_file} says {in_file}.",
        "Change the file, or unset one of the two, as with -e otp_version_file=",
    )


def refuse_fork_without_source(context: RoleContext, version: str) -> None:
    config = context.config
    named = config.source_url or config.source_file or config.source_checksum or config.git_ref or config.prebuilt_url
    if is_fork(version) and not (named or config.uses_image or config.lock_file or config.bundle):
        raise BeamError(
            Code.INVALID_VERSION,
            f"{version} is not a release of upstream OTP.",
            "For a fork, name its source in otp_source_url, otp_source_file or otp_git_ref.",
        )
