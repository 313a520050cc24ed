"""Turning a range, a git ref and an image's tag into the one thing to install."""

from __future__ import annotations

from ...module_utils._core.versions import Wanted, sort_key
from ...module_utils._otp.methods.registry import SOURCE
from ...module_utils._otp.model.pins import SOURCE_URL
from .. import _git, _releases
from .._play.shared import run_dir
from . import images
from .context import RoleContext, Target


def resolved(context: RoleContext, version: Wanted, active: str | None) -> Target:
    spec = context.spec
    index = _releases.Index(context.access.index_url, spec.controller_ca, spec.download_stall_timeout or 30)
    if SOURCE in spec.methods and not spec.source_file and not spec.git_ref:
        # A user who names only a mirror of the index may have no route to upstream.
        index = index._replace(
            source_urls=list(context.access.source_url) or ([] if context.access.index_url else [SOURCE_URL])
        )
    newest = _releases.resolve(version, index, run_dir())
    # An index or a mirror that lags is no reason to go back.
    exact = max(newest, active, key=sort_key) if active and version.accepts(active) else newest
    return Target(
        exact,
        git_commit=_git.commit_of(str(context.access.git_url), str(spec.git_ref)) if spec.git_ref else None,
        image=images.resolved(context) if spec.uses_image else None,
    )
