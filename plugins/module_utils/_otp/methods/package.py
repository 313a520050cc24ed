"""The `package` method: what the host's apt or dnf repositories offer, unpacked into our store with no root."""

from __future__ import annotations

import shutil

from ..._core.errors import BeamError, Code
from ..._core.tree import Tree
from ..._host.durable import encode_record
from ..attempt.staging import Filled
from ..model import backports
from ..store.store import Store
from . import apt, dnf, relocation
from .method import BinaryMethod

_FOR_BUILD_TOOLS = ("ssh", "common_test", "dialyzer", "edoc")


class PackageMethod(BinaryMethod):
    packages: apt.Debs | dnf.Rpms

    def check(self) -> None:
        self.request.refuse_binaries_if_custom()
        if all(map(shutil.which, apt.PROGRAMS)):
            self.packages = apt.Debs.choose(self.request.version, self.origin.revision)
        elif all(map(shutil.which, dnf.PROGRAMS)):
            self.packages = dnf.Rpms.choose(self.request.version, self.origin.client, self.origin.revision)
        else:
            raise BeamError(Code.UNAVAILABLE, "The host has no apt, and no dnf.")

    def refuse_unless_offered(self, newer_than: str | None) -> None:
        self.check()
        if newer_than and not self.packages.is_newer_than(newer_than):
            raise BeamError(Code.UNAVAILABLE, f"The host's package sources offer nothing newer than {newer_than}.")

    def unpack(self, tree: Tree) -> Filled:
        scratch = Store(self.home).scratch_of(tree)
        scratch.mkdir(parents=True)
        unpacked = tree.path / "unpacked"
        filled = self.packages.unpack(scratch, unpacked)
        is_cut = backports.is_cut(backports.read(unpacked / apt.CHANGELOG))
        relocation.move_in(unpacked, relocation.root_in(unpacked, "The package"), tree)
        shutil.rmtree(unpacked)
        for programs in tree.path.glob("lib/erlang/erts-*/bin"):
            record = {"revision": filled.get("revision"), "backports": filled.get("backports"), "changelog_cut": is_cut}
            (programs.parent / backports.IN_ERTS).write_bytes(encode_record(record))
        lacking = [name for name in _FOR_BUILD_TOOLS if not any(tree.path.glob(f"lib/erlang/lib/{name}-*"))]
        if lacking and isinstance(self.packages, dnf.Rpms):
            filled["warnings"] = [
                f"The package {self.packages.main.spec} has no {', '.join(lacking)}. RabbitMQ needs none of that, but "
                "rebar3 and other programs may: for those, take package out of otp_methods."
            ]
        return filled
