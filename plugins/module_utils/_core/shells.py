"""env.sh and env.fish, through which shells find the active runtime. A switch changes neither."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import shlex
import typing as t
from pathlib import Path

from .home import ReadOnlyHome

_Home = t.TypeVar("_Home", bound=ReadOnlyHome)

HEADER = "# Written by erlmcp.beam; edits are overwritten.\n"
_DIRECTORIES = {"ERLMCP_OTP_CACHE_DIR": "cache_dir", "ERLMCP_OTP_BUILD_DIR": "build_dir"}


def outdated(home: ReadOnlyHome) -> dict[Path, bytes]:
    """The scripts that are missing or differ, each with its right text."""
    return {path: text for path, text in _scripts(home).items() if not path.is_file() or path.read_bytes() != text}


def paths(home: ReadOnlyHome) -> list[Path]:
    return list(_scripts(home))


def as_recorded(home: _Home, options: t.Sequence[str]) -> _Home:
    """The home with those of its directories that `options` names as env.sh has them."""
    if not options:
        return home
    script, words = home.root / "env.sh", []
    with contextlib.suppress(ValueError):  # A damaged script is written again.
        words = shlex.split(os.fsdecode(script.read_bytes()), comments=True) if script.is_file() else []
    exports = dict(word.split("=", 1) for word in words if "=" in word)
    if exports.get("ERLMCP_OTP_INSTALL_PREFIX") != f"{home.root}/current":
        return home
    for variable, option in _DIRECTORIES.items():
        if option in options and variable in exports:
            home = dataclasses.replace(home, **{option: Path(exports[variable])})  # type: ignore[arg-type]
    return home


def _scripts(home: ReadOnlyHome) -> dict[Path, bytes]:
    root = home.root
    exports = {variable: str(getattr(home, option)) for variable, option in _DIRECTORIES.items()}
    exports["ERLMCP_OTP_INSTALL_PREFIX"] = f"{root}/current"
    first, second = f"{root}/current/bin", f"{root}/companions/bin"
    both = shlex.quote(f"{first}:{second}")
    sh = [f"export {name}={shlex.quote(value)}" for name, value in exports.items()]
    sh.append(f'case "${{PATH-}}:" in {both}:*) ;; *) export PATH={both}"${{PATH:+:$PATH}}" ;; esac')
    fish = [f"set -gx {name} {_fish(value)}" for name, value in exports.items()]
    fish.append(f'test "$PATH[1]" = {_fish(first)}; or set -gx PATH {_fish(first)} {_fish(second)} $PATH')
    scripts = {root / "env.sh": sh, root / "env.fish": fish}
    return {path: os.fsencode(HEADER + "\n".join(lines) + "\n") for path, lines in scripts.items()}


def _fish(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
