"""From an image's name to its runtime for one platform. However many hosts ask, each step is taken once in a run."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import json
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.manifest import sha256_file
from ...module_utils._core.platform import Platform
from ...module_utils._otp.model.images import DIGEST, ImageName
from .._play.shared import once
from . import layers
from .registry import Registry


class Processor(t.NamedTuple):
    """In OCI's words."""

    architecture: str
    variants: tuple[str, ...] = ()  # Those that run on it, best first. With none, the lowest runs everywhere.

    def __str__(self) -> str:
        return "/".join([self.architecture, *self.variants[:1]])


# On 32-bit Arm the variant is also the ABI: Debian's v5 is soft-float, and its libraries are not those of a v7 host.
_ARM_V7 = Processor("arm", ("v7", "v6", ""))
# By what uname says, where the names differ. A 64-bit kernel may run a 32-bit system.
_PROCESSORS = {
    "x86_64": Processor("amd64"),
    "aarch64": Processor("arm64"),
    "i686-32bit": Processor("386"),
    "x86_64-32bit": Processor("386"),
    "armv5tel-32bit": Processor("arm", ("v5",)),
    "armv6l-32bit": Processor("arm", ("v6", "v5")),
    **dict.fromkeys(("armv7l-32bit", "armv8l-32bit", "aarch64-32bit"), _ARM_V7),
}


class Blob(t.NamedTuple):
    digest: str
    size: int

    @classmethod
    def of(cls, descriptor: t.Any) -> Blob:
        if not DIGEST.fullmatch(descriptor["digest"]):  # It becomes a file's name, and part of a URL.
            raise ValueError("not a SHA-256 digest")
        size = descriptor["size"]
        if not isinstance(size, int) or size < 0:
            raise ValueError("not a size")
        if size > layers.LARGEST:
            raise layers.too_large(f"The image's layer {descriptor['digest']}")
        return cls(descriptor["digest"], size)


@dataclass(frozen=True)
class Pull:
    registry: Registry
    directory: Path  # of this run

    def resolved(self) -> ImageName:
        """The image with its digest, so that a tag which moves during the run gives every host the same."""
        image = self.registry.image
        if image.digest:
            return image
        path = once(self._path("tag", image.tagged), functools.partial(self.registry.copy_manifest, None))
        return dataclasses.replace(image, digest=f"sha256:{sha256_file(path)}")

    def refuse_other_processor(self, host: Platform) -> None:
        """From the manifests alone."""
        self._layers(self.resolved(), processor_of(host))

    def runtime(self, host: Platform, version: str) -> Path:
        """A tar of the image's OTP."""
        image = self.resolved()
        processor = processor_of(host)

        def fill(target: t.BinaryIO) -> None:
            top = layers.flatten([self._blob(layer) for layer in self._layers(image, processor)])
            roots = layers.runtimes(top)
            if version not in roots:
                have = f"OTP {', '.join(roots)}" if roots else "no OTP"
                raise BeamError(
                    Code.UNAVAILABLE,
                    f"The image {image.tagged} has {have}, not {version}.",
                    "Make otp_version and otp_image agree.",
                )
            layers.write_runtime(top, roots[version], target)

        return once(self._path("runtime", f"{image.digest} {processor} {version}"), fill)

    def _layers(self, image: ImageName, processor: Processor) -> list[Blob]:
        with _understanding(image):
            manifest = self._manifest(image.digest)
            if "manifests" in manifest:
                choices = [(entry.get("platform", {}), Blob.of(entry).digest) for entry in manifest["manifests"]]
            else:
                choices = [(json.loads(self._blob(Blob.of(manifest["config"])).read_bytes()), image.digest)]
            linux = {
                (str(facts.get("architecture")), str(facts.get("variant", ""))): digest
                for facts, digest in reversed(choices)
                if facts.get("os") == "linux"
            }
            offered = sorted(variant for name, variant in linux if name == processor.architecture)
            variant = next((one for one in processor.variants or offered if one in offered), None)
            if variant is None:
                have = ", ".join(sorted("/".join(filter(None, names)) for names in linux)) or "no Linux"
                raise BeamError(Code.UNAVAILABLE, f"The image {image.tagged} is for {have}, not {processor}.")
            chosen = linux[processor.architecture, variant]
            return [Blob.of(layer) for layer in self._manifest(chosen)["layers"]]

    def _manifest(self, digest: str) -> t.Any:
        path = once(self.directory / digest, functools.partial(self.registry.copy_manifest, digest))
        return json.loads(path.read_bytes())

    def _blob(self, blob: Blob) -> Path:
        return once(self.directory / blob.digest, functools.partial(self.registry.copy_blob, blob.digest, blob.size))

    def _path(self, kind: str, name: str) -> Path:
        return self.directory / f"{kind}-{hashlib.sha256(name.encode()).hexdigest()[:20]}"


def processor_of(host: Platform) -> Processor:
    if host["distro"] == "darwin":
        raise BeamError(Code.UNAVAILABLE, "An image's programs are for Linux, and the host is macOS.")
    return _PROCESSORS.get(host["arch"], Processor(host["arch"]))


@contextlib.contextmanager
def _understanding(image: ImageName) -> t.Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        raise BeamError(
            Code.UNAVAILABLE,
            f"The manifest of {image.tagged} is not that of an OCI or Docker image.",
            "Check the name, and any proxy.",
        ) from None
