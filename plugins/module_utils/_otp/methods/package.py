"""The `package` method: what the host's apt or dnf repositories offer, unpacked into our store with no root."""

from __future__ import annotations

import os
import re
import shutil
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.tree import APT_URL, DNF_URL, Tree
from ..._host import runner
from ..._host.durable import encode_record
from ..._host.http import Client
from ..model import backports
from ..store.store import Store
from ..transfer import archive
from ..transfer.download import read_text
from . import clients, relocation
from .clients import DEB_CHANGELOG, DNF, RpmOffer, run, upstream_version
from .method import BinaryMethod
from .staging import Filled

# The applications of a default build that need no X11, Java or ODBC. A source may lack some.
_DEB_PARTS = (
    "base asn1 common-test crypto dev dialyzer diameter edoc eldap eunit ftp inets megaco mnesia os-mon parsetools "
    "public-key reltool runtime-tools snmp ssh ssl syntax-tools tftp tools xmerl"
)
_SPLIT, _SINGLE = "erlang-erts", "erlang"  # Beside the first, the second is an empty package that needs X11.
_PARTS = (
    "erts kernel stdlib sasl compiler asn1 common_test crypto dialyzer diameter edoc eldap erl_interface eunit ftp "
    "inets megaco mnesia os_mon parsetools public_key reltool runtime_tools snmp ssh ssl syntax_tools tftp tools xmerl"
)
_FOR_BUILD_TOOLS = ("ssh", "common_test", "dialyzer", "edoc")


@dataclass(frozen=True)
class Debs:
    revision: str
    packages: tuple[str, ...]  # each as name=revision

    @classmethod
    def choose(cls, version: str, revision: str | None = None) -> Debs:
        offers = clients.apt_offers(*(f"erlang-{part}" for part in _DEB_PARTS.split()))
        bases = [offered for name, offered in offers if name == "erlang-base"]
        if revision and revision not in bases:
            raise BeamError(Code.UNAVAILABLE, f"The host's apt sources do not offer erlang-base {revision}.")
        chosen = clients.newest_deb(version, [revision] if revision else bases)
        if not chosen:
            versions = ", ".join(dict.fromkeys(map(upstream_version, bases)))
            have = versions or "no Erlang (has apt-get update been run?)"
            raise BeamError(Code.UNAVAILABLE, f"The host's apt sources offer {have}, not {version}.")
        return cls(chosen, tuple(sorted({f"{name}={offered}" for name, offered in offers if offered == chosen})))

    def is_newer_than(self, revision: str) -> bool:
        return clients.is_newer_deb(self.revision, revision)

    def unpack(self, scratch: Path, unpacked: Path) -> Filled:
        run(["apt-get", "--quiet", "download", *self.packages], scratch)  # apt checks them against its signed lists.
        for deb in sorted(scratch.glob("*.deb")):
            run(["dpkg-deb", "--extract", str(deb), str(unpacked)])
        fixed = backports.named_in(unpacked / DEB_CHANGELOG)
        return {"url": APT_URL + self.revision, "revision": self.revision, "backports": fixed}


@dataclass(frozen=True)
class Rpms:
    main: RpmOffer
    packages: tuple[RpmOffer, ...]
    client: Client  # for the repository's keys

    @classmethod
    def choose(cls, version: str, client: Client, revision: str | None = None) -> Rpms:
        offers = clients.dnf_offers(_SINGLE, *(f"erlang-{part}" for part in _PARTS.split()))
        whole = [rpm for rpm in offers if rpm.name in (_SPLIT, _SINGLE)]
        matching = [
            rpm for rpm in whole if upstream_version(rpm.revision) == version and revision in (None, rpm.revision)
        ]
        if not matching:
            have = ", ".join(dict.fromkeys(upstream_version(rpm.revision) for rpm in whole)) or "no Erlang"
            raise BeamError(Code.UNAVAILABLE, f"The host's dnf repositories offer {have}, not {revision or version}.")
        main = clients.newest_rpm([rpm for rpm in matching if rpm.name == _SPLIT] or matching)
        parts = {rpm.name: rpm for rpm in offers if rpm.name != _SINGLE and rpm.revision == main.revision}
        return cls(main, tuple(parts.values()) if main.name == _SPLIT else (main,), client)

    def is_newer_than(self, revision: str) -> bool:
        return clients.is_newer_rpm(self.main.revision, revision)

    def unpack(self, scratch: Path, unpacked: Path) -> Filled:
        self._download(scratch)
        files = sorted(scratch.glob("*.rpm"))
        self._check_signatures(files, scratch / "keys")
        unpacked.mkdir()
        links = []
        for file in files:
            with _as_tar(file).open("rb") as stream:
                links += archive.extract_files(stream, unpacked)
        archive.make_links(links)
        changelog = run(["rpm", "--query", "--package", "--nosignature", "--changelog", *map(str, files)])
        fixed = backports.named_in_bytes(changelog.encode())
        return {"url": DNF_URL + self.main.name, "revision": self.main.revision, "backports": fixed}

    def _download(self, scratch: Path) -> None:
        try:
            run([*DNF, "download", *(rpm.spec for rpm in self.packages)], scratch)
        except BeamError as error:
            if "No such command" in error.message:
                raise BeamError(Code.UNAVAILABLE, "dnf cannot download.", "Install dnf-plugins-core.") from None
            raise

    def _check_signatures(self, files: list[Path], keyring: Path) -> None:
        """`dnf download` checks none. The host imports a repository's key only with its first install from there."""
        unknown = [file for file in files if not _is_signed(file)]
        if not unknown:
            return
        keyring.mkdir()
        for number, url in enumerate(dict.fromkeys(self._key_urls())):
            key = keyring / f"{number}.asc"
            key.write_text(read_text(self.client, url))
            run(["rpmkeys", "--dbpath", str(keyring), "--import", str(key)])
        for file in unknown:
            if not _is_signed(file, "--dbpath", str(keyring)):
                raise BeamError(
                    Code.UNAVAILABLE,
                    f"{file.name} has no good signature by a key that rpm knows, or that its repository names.",
                    f"Check gpgkey in the settings of the repository {self.main.repository}.",
                )

    def _key_urls(self) -> t.Iterator[str]:
        is_dnf5 = os.path.basename(os.path.realpath(shutil.which("dnf") or "")) == "dnf5"
        for repository in {rpm.repository for rpm in self.packages}:
            dump = [f"--dump-repo-config={repository}"] if is_dnf5 else ["config-manager", "--dump", repository]
            for listed in re.findall(r"^gpgkey = (.*)$", run([*DNF, *dump]), re.MULTILINE):
                yield from listed.replace(",", " ").split()


def _is_signed(file: Path, *options: str) -> bool:
    try:
        said = run(["rpmkeys", *options, "--checksig", str(file)])
    except BeamError as error:
        if error.code is not Code.UNAVAILABLE:
            raise
        return False
    return said.rstrip().endswith("signatures OK")  # A package with no signature passes too, as "digests OK".


def _as_tar(file: Path) -> Path:
    tarball = file.with_suffix(".tgz")
    # Only through its standard streams does rpm2archive behave alike in every release.
    with file.open("rb") as source, tarball.open("wb") as target:
        clients.succeeded("rpm2archive", runner.run(["rpm2archive", "-"], stdin=source, stdout=target))
    return tarball


class PackageMethod(BinaryMethod):
    packages: Debs | Rpms

    def check(self) -> None:
        self.request.refuse_binaries_if_custom()
        if all(map(shutil.which, clients.APT_PROGRAMS)):
            self.packages = Debs.choose(self.request.version, self.origin.revision)
        elif all(map(shutil.which, clients.DNF_PROGRAMS)):
            self.packages = Rpms.choose(self.request.version, self.origin.client, self.origin.revision)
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
        is_cut = backports.is_cut(backports.read(unpacked / DEB_CHANGELOG))
        relocation.move_in(unpacked, relocation.root_in(unpacked, "The package"), tree)
        shutil.rmtree(unpacked)
        for programs in tree.path.glob("lib/erlang/erts-*/bin"):
            record = {"revision": filled.get("revision"), "backports": filled.get("backports"), "changelog_cut": is_cut}
            (programs.parent / backports.IN_ERTS).write_bytes(encode_record(record))
        lacking = [name for name in _FOR_BUILD_TOOLS if not any(tree.path.glob(f"lib/erlang/lib/{name}-*"))]
        if lacking and isinstance(self.packages, Rpms):
            filled["warnings"] = [
                f"The package {self.packages.main.spec} has no {', '.join(lacking)}. RabbitMQ needs none of that, but "
                "rebar3 and other programs may: for those, take package out of otp_methods."
            ]
        return filled
