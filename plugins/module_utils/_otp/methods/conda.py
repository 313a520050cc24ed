"""The `conda` method: conda-forge's build."""

from __future__ import annotations

from ..._core import manifest
from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from . import clients
from .method import BinaryMethod
from .staging import Filled


class CondaMethod(BinaryMethod):
    def check(self) -> None:
        self.request.refuse_binaries_if_custom()
        clients.find_conda()

    def refuse_unless_offered(self, newer_than: str | None) -> None:
        self.check()
        offered = clients.conda_build_on_offer(self.request.version)
        if newer_than and clients.conda_build_number(offered) <= clients.conda_build_number(newer_than):
            raise BeamError(Code.UNAVAILABLE, f"conda-forge offers no newer build than {newer_than}.")

    def unpack(self, tree: Tree) -> Filled:
        version = self.request.version
        # In a directory of its own, so that its perl and openssl do not come onto the user's PATH.
        clients.conda_create(tree.path / "conda", version, build=self.origin.revision)
        (tree.path / "lib").mkdir()
        (tree.path / "lib/erlang").symlink_to("../conda/lib/erlang")
        warning = (
            f"OTP {version} came from conda, with a private OpenSSL that the OS's updates do not patch. A release that "
            "includes its ERTS (mix release, rebar3 release) leaves that OpenSSL behind, and may have no crypto: on "
            "hosts that build releases, set otp_require: [bundling]."
        )
        return {
            "revision": clients.conda_build(tree),
            "checksum": manifest.conda_package(tree),
            "warnings": [warning],
        }
