"""The provided package for rpm, dnf and zypper."""

from __future__ import annotations

import contextlib
import tempfile
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._host import runner
from .rpm_file import LinkPackage
from .spec import NAME, SUMMARY, Installed, PackageSpec, call

RIVALS = ("erlang", "erlang-erts", "esl-erlang")
# A rollback is a downgrade, and healing installs the same package again. Nobody has a key that could sign it.
_UPGRADE = ("--upgrade", "--oldpackage", "--replacepkgs", "--nosignature")


def package(spec: PackageSpec, isa: str = "") -> LinkPackage:
    """Fedora's packages ask for each name with the instruction set, as in erlang-erts(x86-64)."""
    plain = {"erlang", "erlang-erts", *(f"erlang-{name}" for name in spec.applications)}
    names = plain | {name + isa for name in plain}
    version = spec.version
    provides = dict.fromkeys(names, version)
    return LinkPackage(NAME, version, spec.release, SUMMARY, provides, spec.links, spec.inherited.needs, spec.replaces)


@dataclass(frozen=True)
class Rpm:
    root: Path = Path("/")

    def installed(self) -> Installed | None:
        found = self.run("--query", "--queryformat=%{VERSION} %{RELEASE}\n", NAME, check=False)
        if found.code:
            return None
        rows = found.text.splitlines()
        version, release = rows[-1].split()
        return Installed(version, release, whole=len(rows) == 1)  # An upgrade that is killed may leave both.

    def rivals(self) -> list[str]:
        return [name for name in RIVALS if self.run("--query", name, check=False).code == 0]

    def broken_by(self, spec: PackageSpec | None) -> list[str]:
        """rpm's own trial decides, and its words name the versions that fit."""
        if spec:
            with _written(spec) as path:
                trial = self.run(*_UPGRADE, "--test", path, check=False)
        else:
            trial = self.run("--erase", "--allmatches", "--test", NAME, check=False)
        return [f"rpm says: {trial.complaint}."] if trial.code else []

    def install(self, spec: PackageSpec) -> None:
        with _written(spec) as path:
            self.run(*_UPGRADE, path)

    def remove(self) -> None:
        self.run("--erase", "--allmatches", NAME)

    def run(self, *arguments: object, check: bool = True) -> runner.Finished:
        return call(["rpm", f"--root={self.root}", *arguments], check)


@contextlib.contextmanager
def _written(spec: PackageSpec) -> t.Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as scratch:
        path = Path(scratch, f"{NAME}.rpm")
        path.write_bytes(package(spec, call(["rpm", "--eval", "%{?_isa}"]).text.strip()).encode())
        yield path
