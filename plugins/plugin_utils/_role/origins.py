"""Which shared binaries a host may take: those that its own methods and variables could have given it."""

from __future__ import annotations

import typing as t

from ...module_utils._core.errors import BeamError
from ...module_utils._core.platform import Platform
from ...module_utils._core.tree import IMAGE_URL
from ...module_utils._otp.methods.registry import CACHE, IMAGE, MOVABLE, PREBUILT
from ...module_utils._otp.model.images import ImageName
from ...module_utils._otp.model.provenance import Provenance
from ...module_utils._otp.model.publishers import publisher_for
from ...module_utils._otp.model.request import sha256_of
from .._image.search import DEFAULT_REPOSITORY
from .context import RoleContext


def binaries(context: RoleContext) -> list[str]:
    """The methods whose artifact will do, in order. A host that has only the cache takes any."""
    if CACHE not in context.methods or not context.request().takes_binaries:
        return []
    return list(MOVABLE) if context.methods == (CACHE,) else [one for one in context.methods if one in MOVABLE]


def fits(context: RoleContext, provenance: Provenance) -> bool:
    spec, url = context.spec, provenance.url or ""
    if provenance.method == PREBUILT:
        if spec.prebuilt_checksum and provenance.checksum != f"sha256:{sha256_of(spec.prebuilt_checksum)}":
            return False
        return context.methods == (CACHE,) or url == _own_prebuilt_url(context)
    if provenance.method != IMAGE:
        return context.spec.revision in (None, provenance.revision)
    if spec.image:
        image = ImageName.parse(context.target.image or spec.image)
        return provenance.revision == image.digest if image.digest else url == IMAGE_URL + image.tagged
    repository = ImageName.parse(spec.image_repository or DEFAULT_REPOSITORY)
    return context.methods == (CACHE,) or url.startswith(f"{IMAGE_URL}{repository.registry}/{repository.repository}:")


def _own_prebuilt_url(context: RoleContext) -> str | None:
    """Return the address that this host would record if it ran the method prebuilt. None if it could not."""
    host, ref = t.cast(Platform, context.target.platform), f"OTP-{context.target.version}"
    mirrors = (context.access.prebuilt_url, context.access.prebuilt_macos_url)
    try:
        return publisher_for(host, ref, *(mirror and mirror.strip() for mirror in mirrors)).recorded
    except BeamError:
        return None
