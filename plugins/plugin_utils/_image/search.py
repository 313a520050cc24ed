"""Finding the image of an exact OTP version for a host, in a repository whose tags are named as Hex's are."""

from __future__ import annotations

import dataclasses
import json
import re
import typing as t
import urllib.parse

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.versions import numbers
from ...module_utils._otp.model.images import DOCKER_HUB, ImageName
from .registry import Registry

DEFAULT_REPOSITORY = "hexpm/erlang"
# Docker Hub can filter by name, and Hex's repository has too many tags to list.
HUB_TAGS = "https://hub.docker.com/v2/namespaces/{namespace}/repositories/{name}/tags"
_CODE_NAMES = {
    "debian": {"10": "buster", "11": "bullseye", "12": "bookworm", "13": "trixie", "14": "forky"},
    "ubuntu": {"20.04": "focal", "22.04": "jammy", "24.04": "noble", "26.04": "resolute"},
}


def tag_prefix(host: Platform, version: str) -> str:
    """How the tags for this host begin. They go on with the base image's date, or with Alpine's patch number."""
    distro, release = host["distro"], host["release"]
    if distro == "alpine":
        return f"{version}-alpine-{'.'.join(release.split('.')[:2])}."
    if distro not in _CODE_NAMES:
        raise BeamError(Code.UNAVAILABLE, f"Hex has no images for {distro}.", "Name one in otp_image.")
    return f"{version}-{distro}-{_CODE_NAMES[distro].get(release, release)}-"


def best_tag(tags: t.Iterable[str], prefix: str) -> str | None:
    """The one with the newest base image. A slim one has the same OTP, and is the smaller download."""
    matches = filter(None, (re.fullmatch(rf"{re.escape(prefix)}([\d.]+)(-slim)?", tag, re.ASCII) for tag in tags))
    best = max(matches, key=lambda match: (numbers(match[1]), bool(match[2])), default=None)
    return best and best[0]


def find(registry: Registry, prefix: str) -> ImageName | None:
    """`registry` is for the repository, with any tag."""
    image = registry.image
    tags = _hub_tags(registry, prefix) if image.registry == DOCKER_HUB else registry.tags(after=prefix)
    tag = best_tag(tags, prefix)
    return dataclasses.replace(image, tag=tag, digest="") if tag else None


def _hub_tags(registry: Registry, prefix: str) -> list[str]:
    """The first page, which has the newest."""
    namespace, _slash, name = registry.image.repository.partition("/")
    query = urllib.parse.urlencode({"name": prefix, "page_size": 100})
    url = f"{HUB_TAGS.format(namespace=namespace, name=name)}?{query}"
    try:
        return [str(row["name"]) for row in json.loads(registry.client.text(url))["results"]]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BeamError(Code.DOWNLOAD_FAILED, f"{url} is not a list of tags.", "Check any proxy.") from None
