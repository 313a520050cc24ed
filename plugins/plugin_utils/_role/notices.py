"""What the role tells a user who did not ask: likely mistakes, and what a run has changed."""

from __future__ import annotations

import difflib

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.change import Result
from .config import RoleConfig
from .context import RoleContext

# The variables of the collection's other roles and playbooks, and the usual name for a user's own loop over the role.
_NOT_THE_ROLES = ("otp_versions", "otp_result", "otp_audit_", "otp_rollout_", "otp_status_")


def misspelt_variables(context: RoleContext) -> None:
    known = list(RoleConfig.spec())
    for name in context.remote.task_vars:
        if name.startswith("otp_") and name not in known and not name.startswith(_NOT_THE_ROLES):
            for nearest in difflib.get_close_matches(name, known, n=1, cutoff=0.85):
                cause, remedy = f"The role erlmcp.beam.otp has no variable {name}.", f"Did you mean {nearest}?"
                if nearest in ("otp_version", "otp_version_file") and "version" in context.defaulted():
                    raise BeamError(Code.NOT_CHOSEN, cause, f"{remedy} Correct it, or set otp_version.")
                context.warn(f"{cause} {remedy}")


def unused_image(context: RoleContext) -> None:
    if context.config.image and not context.config.uses_image:
        context.warn("otp_image is set, but is not used. To use it, add image to otp_methods, such as [image, source].")


def what_changed(result: Result) -> str:
    version, before, after = result["version"], result.get("replaces"), result["status"]
    if after != "installed":
        return "OTP is removed." if version is None else f"OTP {version} is {after.replace('_', ' ')}."
    if before:
        return f"OTP {version} is now active, in place of {before}."
    return f"OTP {version} is installed, and its links and scripts are up to date."
