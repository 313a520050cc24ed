"""The `image` method on a host: unpack the runtime that the controller has taken out of an OCI image."""

from __future__ import annotations

import shutil

from ..._core import files
from ..._core.errors import BeamError, Code
from ..._core.tree import IMAGE_URL, Tree
from ..model.images import ImageName
from ..transfer import archive
from . import relocation
from .method import BinaryMethod
from .source.compiler import packages
from .staging import Filled


class ImageMethod(BinaryMethod):
    def check(self) -> None:
        self.request.refuse_binaries_if_custom()
        self.require_file("The role gives both for you, from otp_image.")
        if not self.origin.image or not ImageName.parse(self.origin.image).digest:
            raise BeamError(Code.INVALID_INPUT, "The method image needs image, with its digest.", "Add @sha256:<hex>.")

    def unpack(self, tree: Tree) -> Filled:
        image = ImageName.parse(str(self.origin.image))
        unpacked = tree.path / "unpacked"
        unpacked.mkdir()
        with files.open_regular(self.checked_file(tree, "the checksum that you gave")) as stream:
            archive.make_links(archive.extract_files(stream, unpacked))
        root = relocation.root_in(unpacked, f"The image {image.tagged}")
        relocation.move_in(unpacked, root, tree)
        if root != unpacked:
            shutil.rmtree(unpacked)
        return {"url": IMAGE_URL + image.tagged, "revision": image.digest, "warnings": _about_sctp(tree)}


def _about_sctp(tree: Tree) -> list[str]:
    """Images are built with SCTP, and a recent OTP complains at each start on a host that lacks the library."""
    emulators = tree.path.glob("lib/erlang/erts-*/bin/beam.smp")
    if not any(b"Failed open sctp" in path.read_bytes() for path in emulators) or _can_load("libsctp.so.1"):
        return []
    manager = packages.manager()
    name = manager.packages(["libsctp"])[0] if manager else "libsctp"
    return [
        f"This OTP works, but prints a warning about libsctp.so.1 each time that it starts. Install {name}, or set "
        "otp_install_dependencies: true."
    ]


def _can_load(library: str) -> bool:
    try:
        import ctypes

        ctypes.CDLL(library)
    except (ImportError, OSError):
        return False
    return True
