"""What each host tells the play's other hosts about itself, so that they can find a donor or count on a builder."""

from __future__ import annotations

import json
import typing as t
from dataclasses import dataclass

from ...module_utils._core.platform import Platform, label
from ...module_utils._otp.model.request import Request
from .context import RoleContext
from .spec import Directories


@dataclass(frozen=True)
class Peer:
    name: str
    request: str  # its name
    build: str  # the key of that request on this host's platform
    directories: Directories
    can_donate: bool = False
    may_compile: bool = False
    installing: bool = False


def build_key(request: Request, platform: Platform) -> str:
    """Return a name that is the same on all the hosts that can share a build."""
    parts = [request.version, request.options, request.expected_source, request.digest, label(platform)]
    return json.dumps(parts, sort_keys=True)


def introduce(
    context: RoleContext, can_donate: bool = False, may_compile: bool = False, installing: bool = False
) -> None:
    request = context.request()
    if request.resolved:
        key = build_key(request, t.cast("Platform", context.target.platform))
        peer = Peer(context.name, request.name, key, context.spec.directories, can_donate, may_compile, installing)
        context.shared.save(context.name, peer)
