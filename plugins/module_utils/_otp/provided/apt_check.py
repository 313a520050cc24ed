"""Asking apt which packages would lose a dependency, by showing it dpkg's database as it would be."""

from __future__ import annotations

import re
import tempfile
import typing as t
from pathlib import Path

from .spec import NAME, call

GONE = ("not-installed", "config-files")  # dpkg still lists such packages, and apt would take them for available.
_STATUS = re.compile(r"^Status: .* (\S+)$", re.MULTILINE)
_FAULTY = re.compile(r"^ (\S+) : (.*\n(?:  .*\n)*)", re.MULTILINE)
_UNMET = re.compile(r"^Package (\S+) version .* has an unmet dep:\n((?: .*\n)+)", re.MULTILINE)


def broken_by(database: Path, control: str | None, going: t.Sequence[str] = ()) -> list[str]:
    """A sentence for each package that breaks if the provided package gets this control file, or with None goes.

    `going` are other packages that are removed with that.
    """
    listing = call(["dpkg-query", f"--admindir={database}", "--status"]).text
    now = [entry for entry in listing.split("\n\n") if (status := _STATUS.search(entry)) and status[1] not in GONE]
    removed = tuple(f"Package: {name}\n" for name in (NAME, *going))
    others = [entry for entry in now if not entry.startswith(removed)]
    entries = [*others, f"{control}Status: install ok installed"] if control else others
    after = _unmet(entries)
    before = _unmet(now) if after else {}  # What is broken already is not our doing.
    sentences = []
    for package, needs in sorted(after.items()):
        if lost := [need for need in needs if need not in before.get(package, ())]:
            more = f" and {len(lost) - 3} more" if len(lost) > 3 else ""
            sentences.append(f"The package {package} needs {', '.join(lost[:3])}{more}.")
    return [*sentences, *(_objections(entries) if going else ())]


def _unmet(entries: list[str]) -> dict[str, list[str]]:
    """Return each package's unmet dependencies."""
    said = _ask(entries, ["apt-cache", "--important", "unmet"], check=True)
    return {name: re.findall(r"Depends: (.*)", lines) for name, lines in _UNMET.findall(said)}


def _objections(entries: list[str]) -> list[str]:
    """Return a sentence for each package that cannot be installed beside a name that the provided package has."""
    said = _ask(entries, ["apt-get", "-oDebug::NoLocking=1", "check"], check=False)
    return [
        f"The package {package} cannot be installed beside {name}."
        for package, relations in _FAULTY.findall(said)
        for name in re.findall(r"(?:Conflicts|Breaks): (erlang-[a-z0-9-]+)", relations)
    ]


def _ask(entries: list[str], argv: list[str], check: bool) -> str:
    """Return the output of one of apt's tools, for which these are all the packages that there are."""
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as scratch:
        status = Path(scratch, "status")
        status.write_text("".join(f"{entry.strip()}\n\n" for entry in entries), "utf-8")
        settings = [f"Dir::State::status={status}", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache="]
        settings += ["Dir::Etc::sourcelist=/dev/null", "Dir::Etc::sourceparts=/dev/null"]
        return call([*argv, *(f"-o{setting}" for setting in settings)], check).text
