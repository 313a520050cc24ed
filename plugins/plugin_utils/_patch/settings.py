"""The variables with which the roles install a fix: what carries over from the active tree, and what must not."""

from __future__ import annotations

import shlex
import typing as t

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.tree import Recipe
from ...module_utils._core.versions import is_fork
from ...module_utils._otp.methods.registry import CACHE, IMAGE, PACKAGE, SOURCE
from ...module_utils._otp.model.options import BuildOptions
from ...module_utils._otp.model.request import patch_hash
from .._audit.fixes import Fix
from .._audit.inventory import Managed
from .._play import overrides
from .._role.context import RoleContext

Settings = dict[str, object]

# Each of these describes one version's download.
_OF_ONE_VERSION = ("otp_source_checksum", "otp_source_file", "otp_prebuilt_checksum", "otp_image")


def carried(context: RoleContext, model: Managed | None) -> Settings:
    """The build options and patches of the tree that is in use. With none, the host's variables stand."""
    if not model:
        return {}
    recipe = model.options or {}
    if "git_ref" in recipe or is_fork(model.version):
        cause = f"OTP {model.version} is built from a git ref or a fork, of which no later release is known."
        raise BeamError(Code.UNSUPPORTED, cause, "Bring the fixes into that source, and roll it out.")
    build = BuildOptions.from_identity(recipe.get("build", {}))
    options = {f"otp_build_{name}": _as_variable(name, value) for name, value in build._asdict().items()}
    patches = {"otp_build_patches": [], overrides.PATCH_TEXTS: _patch_texts(context, model, recipe)}
    return {**options, **patches, "otp_build_profile": "full", "otp_git_ref": None}


def for_fix(context: RoleContext, fix: Fix, running: str) -> Settings:
    """For the method that obtains it, with no lock."""
    config = context.config
    settings: Settings = {"otp_version": fix.version, "otp_version_file": None, "otp_state": "present"}
    settings.update(overrides.NO_COMPANIONS, otp_lock_file=None, otp_warn_advisories=False)  # Theirs is the same major.
    if fix.revision:
        methods = [method for method in config.methods if method in (CACHE, PACKAGE)]
        return {**settings, **dict.fromkeys(_OF_ONE_VERSION), overrides.REVISION: fix.revision, "otp_methods": methods}
    if fix.version == running:
        return settings
    # A user who has named one file or image is not sent to the internet for the next.
    mirrors = [url for url in config.source_url if "{version}" in url]
    unusable = {SOURCE} if (config.source_url or config.source_file) and not mirrors else set()
    if (config.image or config.names_own_source) and not config.image_repository:
        unusable.add(IMAGE)
    methods = [method for method in config.methods if method not in unusable]
    return {**settings, **dict.fromkeys(_OF_ONE_VERSION), "otp_source_url": mirrors, "otp_methods": methods}


def _as_variable(name: str, value: t.Any) -> object:
    if name == "flags":  # The role splits each item as a shell would.
        return list(map(shlex.quote, value))
    return dict(value) if name == "env" else list(value) if isinstance(value, tuple) else value


def _patch_texts(context: RoleContext, model: Managed, recipe: Recipe) -> list[str]:
    """Releases before 2.0.0 recorded only their hashes."""
    hashes = recipe.get("patches", [])
    texts = (model.patch_texts or context.patch_texts) if hashes else []
    if list(map(patch_hash, texts)) != hashes:
        cause = f"OTP {model.version} was built with patches that the host has no copy of."
        raise BeamError(Code.NOT_CHOSEN, cause, "Set otp_build_patches as for that build, in the inventory.")
    return texts
