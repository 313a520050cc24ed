"""The build caches that the role's variables name."""

from __future__ import annotations

from .._cache.cache import Cache, Outages
from .._lockfile.artifacts import LockedArtifacts
from .._lockfile.bundle import Bundle
from .context import RoleContext

# A lock file vouches for its artifacts, so all inventories and plays can share one directory of them.
_LOCKED_AUDIENCE = "locked"


def shared(context: RoleContext) -> Cache:
    """The named cache, or else that of the play's hosts."""
    return _open(context, audience=context.remote.audience)


def for_locks(context: RoleContext) -> LockedArtifacts:
    spec, outages = context.spec, Outages(context.shared, context.warn)
    if spec.bundle:
        return LockedArtifacts([Cache.open(str(Bundle.checked(spec.bundle).root))], outages)
    named = [_open(context, locked=True)] if context.access.artifact_cache else []
    return LockedArtifacts([*named, Cache.open(None, audience=_LOCKED_AUDIENCE)], outages)


def _open(context: RoleContext, audience: object = None, locked: bool = False) -> Cache:
    spec = context.spec
    return Cache.open(
        context.access.artifact_cache,
        audience=audience,
        trusted_keys=[key.strip() for key in spec.artifact_trusted_keys],
        signing_key=context.access.artifact_signing_key,
        ca_path=spec.controller_ca,
        endpoint_url=context.access.artifact_endpoint_url,
        locked=locked,
    )
