"""Asking apt which packages would lose a dependency, by showing it dpkg's database as it would be."""

from __future__ import annotations

import re
import tempfile
import typing as t
from pathlib import Path

from .spec import NAME, call

GONE = ("not-installed", "config-files")  # dpkg still lists such packages, and apt would take them for available.
_STATUS = re.compile(r"^Status: .* (\S+)$", re.MULTILINE)
_UNMET = re.compile(r"^Package (\S+) version .* has an unmet dep:\n((?: .*\n)+)", re.MULTILINE)


def broken_by(database: Path, control: str | None, going: t.Sequence[str] = ()) -> list[str]:
    """A sentence for each package that breaks if the provided package gets this control file, or with None goes.

    `going` are other packages that are removed with that.
    """
    listing = call(["dpkg-query", f"--admindir={database}", "--status"]).text
    now = [entry for entry in listing.split("\n\n") if (status := _STATUS.search(entry)) and status[1] not in GONE]
    removed = tuple(f"Package: {name}\n" for name in (NAME, *going))
    others = [entry for entry in now if not entry.startswith(removed)]
    after = _unmet([*others, f"{control}Status: install ok installed"] if control else others)
    before = _unmet(now) if after else {}  # What is broken already is not our doing.
    sentences = []
    for package, needs in sorted(after.items()):
        if lost := [need for need in needs if need not in before.get(package, ())]:
            more = f" and {len(lost) - 3} more" if len(lost) > 3 else ""
            sentences.append(f"The package {package} needs {', '.join(lost[:3])}{more}.")
    return sentences


def _unmet(entries: list[str]) -> dict[str, list[str]]:
    """Each package's unmet dependencies, where these are all the packages that apt knows."""
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as scratch:
        status = Path(scratch, "status")
        status.write_text("".join(f"{entry.strip()}\n\n" for entry in entries), "utf-8")
        settings = [f"Dir::State::status={status}", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache="]
        settings += ["Dir::Etc::sourcelist=/dev/null", "Dir::Etc::sourceparts=/dev/null"]
        said = call(["apt-cache", *(f"-o{setting}" for setting in settings), "--important", "unmet"]).text
    return {name: re.findall(r"Depends: (.*)", lines) for name, lines in _UNMET.findall(said)}
