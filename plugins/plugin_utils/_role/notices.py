"""What the role tells a user who did not ask: likely mistakes, and what a run has changed."""

from __future__ import annotations

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.versions import is_fork
from ...module_utils._host.change import Result
from . import inputs
from .context import RoleContext

# The variables of the collection's other roles and playbooks, and the usual name for a user's own loop over the role.
_NOT_THE_ROLES = ("otp_versions", "otp_result", "otp_audit_", "otp_rollout_", "otp_status_")


def misspelt_variables(context: RoleContext) -> None:
    for name, nearest in inputs.misspelt(context.remote, inputs.VARIABLES, "otp_", cutoff=0.85):
        if not name.startswith(_NOT_THE_ROLES):
            cause, remedy = f"The role erlmcp.beam.otp has no variable {name}.", f"Did you mean {nearest}?"
            if nearest in ("otp_version", "otp_version_file") and not context.spec.version_chosen:
                raise BeamError(Code.NOT_CHOSEN, cause, f"{remedy} Correct it, or set otp_version.")
            context.warn(f"{cause} {remedy}")


def refuse_fork_without_source(context: RoleContext) -> None:
    spec = context.spec
    named = spec.has_source_url or spec.source_file or spec.source_checksum or spec.git_ref or spec.uses_image
    if is_fork(str(spec.version)) and not (named or spec.is_locked or context.access.prebuilt_url):
        raise BeamError(
            Code.INVALID_VERSION,
            f"{spec.version} is not a release of upstream OTP.",
            "For a fork, name its source in otp_source_url, otp_source_file or otp_git_ref.",
        )


def unused_image(context: RoleContext) -> None:
    if context.spec.image and not context.spec.uses_image:
        context.warn("otp_image is set, but is not used. To use it, add image to otp_methods, such as [image, source].")


def what_changed(result: Result) -> str:
    version, before, after = result["version"], result.get("replaces"), result["status"]
    if after != "installed":
        return "OTP is removed." if version is None else f"OTP {version} is {after.replace('_', ' ')}."
    if before:
        return f"OTP {version} is now active, in place of {before}."
    return f"OTP {version} is installed, and its links and scripts are up to date."
