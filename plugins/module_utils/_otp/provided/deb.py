"""The provided package for dpkg and apt."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import re
import tempfile
import time
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ..._core.errors import BeamError, Code
from . import epmd_units
from .spec import NAME, SUMMARY, Installed, PackageSpec, call

_RIVALS = ("erlang-base", "erlang-base-hipe", "esl-erlang")
_IN_BASE = ("compiler", "erts", "kernel", "sasl", "stdlib")
_RELATION = re.compile(r"([a-z0-9][a-z0-9+.-]*)(?::[a-z0-9-]+)?\s*(?:\(\s*([<=>]+)\s*([^\s)]+)\s*\))?")
_FIELDS = "${Package}\t${db:Status-Status}\t${Version}\t${Provides}\t${Pre-Depends}, ${Depends}\n"
_LOCK_PATIENCE = 300  # seconds


class Relation(t.NamedTuple):
    name: str
    operator: str = ""
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.operator} {self.version})" if self.operator else self.name


def relations(field: str) -> list[list[Relation]]:
    """The clauses of a field such as Depends, each with its alternatives."""
    clauses = ([Relation(*parts) for parts in _RELATION.findall(clause)] for clause in field.split(","))
    return [clause for clause in clauses if clause]


class _Package(t.NamedTuple):
    name: str
    status: str
    version: str
    provides: str
    depends: str

    @property
    def offers(self) -> list[Relation]:
        return [Relation(self.name, "=", self.version), *(clause[0] for clause in relations(self.provides))]


def provides(spec: PackageSpec) -> list[Relation]:
    names = ["base", *(name.replace("_", "-") for name in spec.applications if name not in _IN_BASE)]
    if spec.headers:
        names.append("dev")
    # Debian's packages ask for at least `1:27.3+dfsg`, which the plain 1:27.3 is below.
    versions = (f"1:{spec.version}", f"1:{spec.version}+dfsg")
    return [Relation(f"erlang-{name.lower()}", "=", version) for name in sorted(names) for version in versions]


@dataclass(frozen=True)
class Dpkg:
    root: Path = Path("/")

    def installed(self) -> Installed | None:
        ours = next((package for package in self._packages() if package.name == NAME), None)
        if not ours:
            return None
        version, _hyphen, release = ours.version.removeprefix("1:").partition("-")
        # While dpkg's journal has entries, apt refuses to work. Any change by dpkg empties it.
        interrupted = any(self._database.glob("updates/[0-9]*"))
        return Installed(version, release, ours.status == "installed" and not interrupted)

    def rivals(self) -> list[str]:
        return [package.name for package in self._packages() if package.name in _RIVALS]

    def broken_by(self, spec: PackageSpec | None) -> list[str]:
        packages = self._packages()
        others = [package for package in packages if package.name != NAME]
        at_stake = {offer.name for package in packages if package.name == NAME for offer in package.offers}
        offers = [offer for package in others for offer in package.offers]
        if spec:
            offers += [Relation(NAME, "=", _version(spec)), *provides(spec)]
        sentences = []
        for package in others:
            unmet = [
                next(wanted for wanted in clause if wanted.name in at_stake)
                for clause in relations(package.depends)
                if any(wanted.name in at_stake for wanted in clause) and not _is_met(clause, offers)
            ]
            if unmet:
                more = f" and {len(unmet) - 3} more" if len(unmet) > 3 else ""
                sentences.append(f"The package {package.name} needs {', '.join(map(str, unmet[:3]))}{more}.")
        return sentences

    def install(self, spec: PackageSpec) -> None:
        with tempfile.TemporaryDirectory(prefix="erlmcp-") as scratch:
            self._dpkg("--install", self._build(spec, Path(scratch)))
        self._reload_units()

    def remove(self) -> None:
        self._dpkg("--force-remove-reinstreq", "--purge", NAME)
        self._reload_units()

    def _reload_units(self) -> None:
        """Here and not in a maintainer script, which would need a shell in every install root."""
        if self.root == Path("/") and Path("/run/systemd/system").is_dir():
            call(["systemctl", "daemon-reload"], check=False)

    @property
    def _database(self) -> Path:
        return self.root / "var/lib/dpkg"

    def _packages(self) -> list[_Package]:
        listing = call(["dpkg-query", f"--admindir={self._database}", "--show", f"--showformat={_FIELDS}"]).stdout
        packages = (_Package(*line.split("\t")) for line in listing.splitlines())
        return [package for package in packages if package.status not in ("not-installed", "config-files")]

    def _build(self, spec: PackageSpec, scratch: Path) -> Path:
        top = scratch / "package"
        for directory in ("", "DEBIAN", "usr", "usr/bin", "usr/lib", "usr/lib/systemd", epmd_units.DIRECTORY):
            (top / directory).mkdir()
            (top / directory).chmod(0o755)
        for path, target in spec.links.items():
            (top / path.lstrip("/")).symlink_to(target)
        for name, text in epmd_units.units(spec).items():
            (top / epmd_units.DIRECTORY / name).write_text(text)
            (top / epmd_units.DIRECTORY / name).chmod(0o644)
        fields = {
            "Package": NAME,
            "Version": _version(spec),
            "Architecture": call(["dpkg", "--print-architecture"]).stdout.strip(),
            "Multi-Arch": "allowed",  # Debian's Elixir and rebar3 ask for erlang-base:any.
            "Maintainer": "erlmcp.beam",
            "Section": "interpreters",
            "Priority": "optional",
            "Provides": ", ".join(map(str, provides(spec))),
            "Conflicts": ", ".join(_RIVALS),  # They have /usr/bin/erl too.
            "Description": SUMMARY,
        }
        (top / "DEBIAN/control").write_text("".join(f"{name}: {value}\n" for name, value in fields.items()))
        call(["dpkg-deb", "-Zgzip", "--root-owner-group", "--build", top, scratch / f"{NAME}.deb"])
        return scratch / f"{NAME}.deb"

    def _dpkg(self, *arguments: object) -> None:
        with self._frontend_lock():
            call(["dpkg", f"--root={self.root}", *arguments], DPKG_FRONTEND_LOCKED="1")

    @contextlib.contextmanager
    def _frontend_lock(self) -> t.Iterator[None]:
        """dpkg does not wait for its lock, which unattended upgrades often hold."""
        deadline = time.monotonic() + _LOCK_PATIENCE
        with (self._database / "lock-frontend").open("a") as frontend, (self._database / "lock").open("a") as inner:
            # A dpkg that outlived a killed run still has the inner lock.
            while not (_try_lock(frontend) and _try_lock(inner)):
                if time.monotonic() > deadline:
                    raise BeamError(
                        Code.LOCK_TIMEOUT,
                        f"Another program has held dpkg's lock for over {_LOCK_PATIENCE} s.",
                        "Let it finish, then run again.",
                    )
                time.sleep(0.2)
            fcntl.lockf(inner, fcntl.LOCK_UN)
            yield


def _try_lock(stream: t.IO[str]) -> bool:
    try:
        fcntl.lockf(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _version(spec: PackageSpec) -> str:
    return f"1:{spec.version}-{spec.release}"


def _is_met(clause: list[Relation], offers: list[Relation]) -> bool:
    return any(
        not wanted.operator or (offer.version and _compares(offer.version, wanted.operator, wanted.version))
        for wanted in clause
        for offer in offers
        if offer.name == wanted.name
    )


@functools.cache
def _compares(left: str, operator: str, right: str) -> bool:
    return call(["dpkg", "--compare-versions", left, operator, right], check=False).returncode == 0
