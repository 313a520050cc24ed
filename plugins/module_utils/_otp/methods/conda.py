"""The `conda` method: conda-forge's build."""

from __future__ import annotations

from ..._core.tree import Tree
from ..attempt.staging import Filled
from . import conda_client, revisions
from .method import BinaryMethod


class CondaMethod(BinaryMethod):
    def check(self) -> None:
        self.request.refuse_binaries_if_custom()
        conda_client.find()

    def unpack(self, tree: Tree) -> Filled:
        version = self.request.version
        # In a directory of its own, so that its perl and openssl do not come onto the user's PATH.
        conda_client.create(tree.path / "conda", version)
        (tree.path / "lib").mkdir()
        (tree.path / "lib/erlang").symlink_to("../conda/lib/erlang")
        warning = (
            f"OTP {version} came from conda, with a private OpenSSL that the OS's updates do not patch. A release that "
            "includes its ERTS (mix release, rebar3 release) leaves that OpenSSL behind, and may have no crypto: on "
            "hosts that build releases, set otp_require: [bundling]."
        )
        return {"revision": revisions.conda_build(tree), "warnings": [warning]}
