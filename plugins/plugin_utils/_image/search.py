"""Finding the image of an exact OTP version for a host, in a repository whose tags are named as Hex's are."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import typing as t
import urllib.parse
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.versions import numbers
from ...module_utils._host.http import Client
from ...module_utils._otp.model.images import DOCKER_HUB, ImageName
from .pull import Pull, processor_of
from .registry import Registry

DEFAULT_REPOSITORY = "hexpm/erlang"
# Hex's repository has too many tags to list, and Docker Hub's filter often times out on it. So Hex's index comes first.
HEX_TAGS = "https://bob.hex.pm/api/docker"
HUB_TAGS = "https://hub.docker.com/v2/namespaces/{namespace}/repositories/{name}/tags"
_MOST_TRIED = 6  # tags. Each costs a request, which may count against a limit on pulls.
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


def best_first(tags: t.Iterable[str], prefix: str) -> list[str]:
    """Return the tags that have the prefix, with the newest base image first.

    Of two on the same base, the slim one comes first: it has the same OTP, and is the smaller download.
    """
    matches = filter(None, (re.fullmatch(rf"{re.escape(prefix)}([\d.]+)(-slim)?", tag, re.ASCII) for tag in tags))
    return [match[0] for match in sorted(matches, key=lambda match: (numbers(match[1]), bool(match[2])), reverse=True)]


def find(registry: Registry, host: Platform, version: str, directory: Path) -> ImageName:
    """Return the best image that the host can run, with its digest. Raises `unavailable` if there is none.

    `registry` is for the repository, with any tag. Manifests are kept in `directory`.
    """
    repository, prefix = registry.image, tag_prefix(host, version)
    architecture = processor_of(host).architecture
    refusals = []
    # Hex publishes a tag when its first architecture is built, and a mirror may hold only some of them.
    for tag in best_first(_tags(registry, prefix, architecture), prefix)[:_MOST_TRIED]:
        image = dataclasses.replace(repository, tag=tag, digest="")
        pull = Pull(dataclasses.replace(registry, image=image), directory)
        try:
            pull.refuse_other_processor(host)
            return pull.resolved()
        except BeamError as error:
            if error.code is Code.UNAVAILABLE:
                refusals.append(error.cause)
            elif error.details.get("status") != 404:  # A list may have a tag that is gone.
                raise
    no_tag = f"{repository.registry}/{repository.repository} has no tag that begins with {prefix} for {architecture}."
    raise BeamError(Code.UNAVAILABLE, refusals[0] if refusals else no_tag)


def _tags(registry: Registry, prefix: str, architecture: str) -> t.Iterable[str]:
    """Ask whoever can list the repository's tags. For a mirror, that is the mirror alone."""
    if registry.image.registry != DOCKER_HUB:
        return registry.tags()
    if registry.image.repository != DEFAULT_REPOSITORY:
        return _hub_tags(registry, prefix)
    try:
        return _hex_tags(registry.client, prefix, architecture)
    except BeamError as hex_error:
        try:
            return _hub_tags(registry, prefix)
        except BeamError as hub_error:
            raise BeamError(hub_error.code, f"{hex_error.cause} {hub_error.cause}", hub_error.remedy) from None


def _hex_tags(client: Client, prefix: str, architecture: str) -> list[str]:
    """Return the first page of Hex's own index, which has the newest builds.

    Each of its filters matches a prefix. So `erlang_version=27.3` would fill the page with the patches of 27.3.4, which
    `tag` avoids. And `repo` also matches hexpm/erlang-amd64, whose tags may not be in hexpm/erlang yet.
    """
    url = f"{HEX_TAGS}?{urllib.parse.urlencode({'repo': DEFAULT_REPOSITORY, 'tag': prefix, 'arch': architecture})}"
    with _listing(url):
        return [str(row["tag"]) for row in json.loads(client.text(url))["tags"] if row["repo"] == DEFAULT_REPOSITORY]


def _hub_tags(registry: Registry, prefix: str) -> list[str]:
    """The first page, which has the newest."""
    namespace, _slash, name = registry.image.repository.partition("/")
    query = urllib.parse.urlencode({"name": prefix, "page_size": 100})
    url = f"{HUB_TAGS.format(namespace=namespace, name=name)}?{query}"
    with _listing(url):
        return [str(row["name"]) for row in json.loads(registry.client.text(url))["results"]]


@contextlib.contextmanager
def _listing(url: str) -> t.Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, KeyError, RecursionError):
        raise BeamError(Code.DOWNLOAD_FAILED, f"{url} is not a list of tags.", "Check any proxy.") from None
