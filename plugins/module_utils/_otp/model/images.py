"""The names of OCI images, as `docker pull` and a Dockerfile's FROM take them."""

from __future__ import annotations

import re
from dataclasses import dataclass

from ..._core.errors import BeamError, Code

DOCKER_HUB = "docker.io"
DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
_NAME = re.compile(
    r"(?:(?P<registry>(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[0-9a-f:]+\])(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<repository>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?"
    rf"(?:@(?P<digest>{DIGEST.pattern}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class ImageName:
    registry: str
    repository: str
    tag: str  # May be empty if there is a digest.
    digest: str = ""

    @classmethod
    def parse(cls, text: str) -> ImageName:
        found = _NAME.fullmatch(re.sub(r"^(docker|https)://", "", text.strip()))
        if not found:
            # Not quoted, since people put a password before the registry.
            raise BeamError(
                Code.INVALID_INPUT,
                "The image's name is not valid.",
                "Write it as in a Dockerfile: [registry/]name[:tag][@sha256:<hex>], with the name in lower case.",
            )
        registry, repository = canonical_registry(found["registry"] or DOCKER_HUB), found["repository"]
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        digest = found["digest"] or ""
        return cls(registry, repository, found["tag"] or ("" if digest else "latest"), digest)

    @property
    def tagged(self) -> str:
        """The name without its digest."""
        return f"{self.registry}/{self.repository}" + (f":{self.tag}" if self.tag else "")

    def __str__(self) -> str:
        return self.tagged + (f"@{self.digest}" if self.digest else "")


def canonical_registry(host: str) -> str:
    host = host.lower()
    return DOCKER_HUB if host in ("index.docker.io", "registry-1.docker.io") else host
