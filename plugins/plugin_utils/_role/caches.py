"""The build caches that the role's variables name."""

from __future__ import annotations

from .._cache.cache import Cache
from .._lockfile.artifacts import LockedArtifacts
from .._lockfile.bundle import Bundle
from .context import RoleContext

# A lock file vouches for its artifacts, so all inventories and plays can share one directory of them.
_LOCKED_AUDIENCE = "locked"


def shared(context: RoleContext) -> Cache:
    """The named cache, or else that of the play's hosts."""
    return _open(context, audience=context.remote.audience)


def for_locks(context: RoleContext) -> LockedArtifacts:
    config = context.config
    if config.bundle:
        return LockedArtifacts([Cache.open(str(Bundle.checked(config.bundle).root))], context.warn)
    named = [_open(context, locked=True)] if config.artifact_cache else []
    return LockedArtifacts([*named, Cache.open(None, audience=_LOCKED_AUDIENCE)], context.warn)


def _open(context: RoleContext, audience: object = None, locked: bool = False) -> Cache:
    config = context.config
    return Cache.open(
        config.artifact_cache,
        audience=audience,
        trusted_keys=[key.strip() for key in config.artifact_trusted_keys],
        signing_key=config.artifact_signing_key,
        ca_path=config.controller_ca,
        endpoint_url=config.artifact_endpoint_url,
        locked=locked,
    )
