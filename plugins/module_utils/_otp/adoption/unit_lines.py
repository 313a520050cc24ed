"""Finding the lines that make a user's own unit start an Erlang of kerl, asdf, mise or a hand-made install.

A line may hold a cookie, so only its place and the path in it are ever shown.
"""

from __future__ import annotations

import os
import re
import typing as t
from pathlib import Path

from ..inspection import units
from ..inspection.units import PATH_CHARACTER

_SHIMS = re.compile(rf"{PATH_CHARACTER}*/\.?(?:asdf|mise)/shims\b")
_ACTIVATION = re.compile(rf"{PATH_CHARACTER}*/asdf\.sh\b")


class Edit(t.NamedTuple):
    file: str
    line: int
    old: str
    new: str

    def __str__(self) -> str:
        return f"In {self.file}, line {self.line}, change {self.old} to {self.new}."


def files_of(unit: str) -> dict[str, str]:
    """The text of the unit, its drop-ins, its environment files and its start scripts."""
    shown = units.show([unit], "FragmentPath", "DropInPaths", "EnvironmentFiles", "ExecStart")[0]
    return units.texts_of(units.paths_in(" ".join(shown.values())))


def edits(files: t.Mapping[str, str], root: str, home: Path) -> list[Edit]:
    """What to change so that the unit starts the home's active runtime, in place of the one in `root`."""
    prefix = root.removesuffix("/lib/erlang")
    found = []
    for file, text in files.items():
        if _is_within(file, prefix) or _SHIMS.match(file):  # These are the runtime's own scripts.
            continue
        for number, line in enumerate(text.splitlines(), 1):
            if not line.lstrip().startswith(("#", ";")):
                found += [Edit(file, number, old, new) for old, new in _replacements(line, root, prefix, home).items()]
    return found


def mentions(files: t.Mapping[str, str], home: Path) -> bool:
    return any(f"{home}/current/" in text or f"{home}/env.sh" in text for text in files.values())


def _replacements(line: str, root: str, prefix: str, home: Path) -> dict[str, str]:
    found = dict.fromkeys(_SHIMS.findall(line), f"{home}/current/bin")
    found.update(dict.fromkeys(_ACTIVATION.findall(line), f"{home}/env.sh"))
    for path in re.findall(rf"/{PATH_CHARACTER}+", line):
        directory = path if os.path.basename(path.rstrip("/")) == "bin" else os.path.dirname(path)
        if os.path.basename(path) == "activate" and _is_within(path, prefix):
            found[path] = f"{home}/env.sh"
        elif directory.rstrip("/").endswith("/bin") and _is_within(f"{directory}/erl", root):
            if path != directory and _is_within(path, root):
                found[path] = f"{home}/current/bin/{os.path.basename(path)}"
            elif path == directory:  # On a PATH. A directory such as /usr/local/bin has other programs too.
                is_shared = prefix in ("/usr", "/usr/local")
                if f"{home}/current/bin" not in line or not is_shared:
                    found[path] = f"{home}/current/bin:{path}" if is_shared else f"{home}/current/bin"
    return found


def _is_within(path: str, directory: str) -> bool:
    return directory not in ("/usr", "/usr/local") and Path(os.path.realpath(path)).is_relative_to(directory)
