"""The `package` method's side of dnf: Fedora's and EPEL's package for each application, or RabbitMQ's single one."""

from __future__ import annotations

import os
import re
import shutil
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.tree import DNF_URL
from ..._host import runner
from ..._host.http import Client
from ..attempt.staging import Filled
from ..model import backports
from ..transfer import archive
from ..transfer.download import read_text
from .common import run, succeeded
from .dnf_client import DNF, RpmOffer, is_newer, newest, query
from .revisions import upstream_version

PROGRAMS = ("dnf", "rpm", "rpmkeys", "rpm2archive")
_SPLIT, _SINGLE = "erlang-erts", "erlang"  # Beside the first, the second is an empty package that needs X11.
_PARTS = (
    "erts kernel stdlib sasl compiler asn1 common_test crypto dialyzer diameter edoc eldap erl_interface eunit ftp "
    "inets megaco mnesia os_mon parsetools public_key reltool runtime_tools snmp ssh ssl syntax_tools tftp tools xmerl"
)


@dataclass(frozen=True)
class Rpms:
    main: RpmOffer
    packages: tuple[RpmOffer, ...]
    client: Client  # for the repository's keys

    @classmethod
    def choose(cls, version: str, client: Client, revision: str | None = None) -> Rpms:
        offers = query(_SINGLE, *(f"erlang-{part}" for part in _PARTS.split()))
        whole = [rpm for rpm in offers if rpm.name in (_SPLIT, _SINGLE)]
        matching = [
            rpm for rpm in whole if upstream_version(rpm.revision) == version and revision in (None, rpm.revision)
        ]
        if not matching:
            have = ", ".join(dict.fromkeys(upstream_version(rpm.revision) for rpm in whole)) or "no Erlang"
            raise BeamError(Code.UNAVAILABLE, f"The host's dnf repositories offer {have}, not {revision or version}.")
        main = newest([rpm for rpm in matching if rpm.name == _SPLIT] or matching)
        parts = {rpm.name: rpm for rpm in offers if rpm.name != _SINGLE and rpm.revision == main.revision}
        return cls(main, tuple(parts.values()) if main.name == _SPLIT else (main,), client)

    def is_newer_than(self, revision: str) -> bool:
        return is_newer(self.main.revision, revision)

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
        succeeded("rpm2archive", runner.run(["rpm2archive", "-"], stdin=source, stdout=target))
    return tarball
