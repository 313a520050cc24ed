"""The `prebuilt` method: Hex's builds for Ubuntu, and the Erlang Ecosystem Foundation's for macOS."""

from __future__ import annotations

import dataclasses

from ..._core import platform
from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..._host.urls import redact
from ..model.publishers import Publisher, publisher_for
from ..model.request import sha256_of
from ..transfer import archive
from ..transfer.download import Checksum, download, read_text
from . import relocation
from .clients import run
from .method import BinaryMethod
from .staging import Filled


class PrebuiltMethod(BinaryMethod):
    publisher: Publisher
    checksum: Checksum

    def check(self) -> None:
        self.request.refuse_binaries_if_custom()
        ref = f"OTP-{self.request.version}"
        self.publisher = publisher_for(platform.describe(), ref, self.origin.url, self.origin.macos_url)
        index = redact(self.publisher.listing)
        # One retry: other methods are waiting, and a version that nothing offers should fail soon.
        client = dataclasses.replace(self.origin.client, retries=min(self.origin.client.retries, 1))
        listed = self.publisher.checksum_in(read_text(client, self.publisher.listing), ref)
        if listed is None:
            raise BeamError(Code.UNAVAILABLE, f"{index} does not list {ref}.")
        if self.origin.checksum:
            self.checksum = Checksum(sha256_of(self.origin.checksum), "the checksum that you gave")
        elif listed:
            self.checksum = Checksum(listed, index)
        else:
            raise BeamError(
                Code.UNAVAILABLE,
                f"{index} lists {ref} with no checksum, as Hex does builds from before September 2024.",
                "To use it, give its checksum (otp_prebuilt_checksum in the role).",
            )

    def unpack(self, tree: Tree) -> Filled:
        tarball = self.home.cache_dir / f"downloads/OTP-{self.request.version}_{self.checksum.sha256[:16]}.tar"
        url = self.publisher.tarball
        download(self.origin.client, [url], tarball, self.checksum, self.report, self.step.route)
        unpacked = tree.path / "lib/unpacked"
        unpacked.mkdir(parents=True)
        with tarball.open("rb") as stream:
            archive.extract(stream, unpacked)
        relocation.move_in(unpacked, archive.top_of(unpacked), tree)
        if unpacked.exists():
            unpacked.rmdir()
        if self.publisher.needs_install:
            root = tree.path / "lib/erlang"
            if not (root / "Install").is_file():
                raise BeamError(Code.UNAVAILABLE, f"{redact(url)} has no Install script, so it is not a build of OTP.")
            run(["sh", "./Install", "-minimal", str(root)], root)  # It always exits 0: verification decides.
        return {"url": self.publisher.recorded, "checksum": f"sha256:{self.checksum.sha256}"}
