"""Refusing, before any long work, directories in which OTP cannot be built or run."""

from __future__ import annotations

import os
import re
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.versions import major
from ..._host.home import Home

# Erlang reads these in a user's home directory whenever it starts.
_ERLANGS_OWN = (".erlang", ".erlang.cookie", ".erlang.crypt", ".hosts.erlang")


def refuse_unfit(home: Home) -> None:
    for directory in (home.root, home.build_dir):
        if odd := re.search(r"[^\w/.+@~-]", str(directory)):
            what = "a space" if odd[0] == " " else repr(odd[0])
            raise BeamError(
                Code.INVALID_INPUT,
                f"The path {directory} contains {what}, which OTP's scripts and makefiles do not support.",
                f"Set {_option_for(home, directory)} to a path of letters, digits and . _ - + @ ~ only.",
            )
    for directory in (home.root, home.build_dir, home.cache_dir):
        if taken := next((part for part in directory.parts if part in _ERLANGS_OWN and not directory.exists()), None):
            raise BeamError(
                Code.INVALID_INPUT,
                f"{directory} would make {taken} a directory, and Erlang reads a file of that name when it starts.",
                f"Set {_option_for(home, directory)} to another path.",
            )
    for directory in (home.root / "store", home.build_dir, home.cache_dir):
        _refuse_unusable(directory, _option_for(home, directory), runs_programs=directory != home.cache_dir)


def refuse_unfit_to_compile(home: Home, version: str) -> None:
    if "O2" in str(home.build_dir) and major(version) < 28:
        raise BeamError(
            Code.INVALID_INPUT,
            f"Before 28, OTP's makefiles rewrite O2 to O3 wherever it appears, also in the path {home.build_dir}.",
            "Set build_dir (otp_build_dir in the role) to another path.",
        )


def nearest_existing(path: Path) -> Path:
    return next(directory for directory in (path, *path.parents) if os.path.exists(directory))


def _refuse_unusable(directory: Path, option: str, runs_programs: bool) -> None:
    nearest = nearest_existing(directory)
    if not nearest.is_dir():
        raise BeamError(Code.INVALID_INPUT, f"{nearest} is a file, not a directory.", f"Move it, or change {option}.")
    if not os.access(nearest, os.W_OK):
        raise BeamError(
            Code.PERMISSION_DENIED,
            f"Cannot write in {nearest}: it is read-only, or another user's.",
            f"Use become, or change {option}.",
        )
    if runs_programs and os.statvfs(nearest).f_flag & getattr(os, "ST_NOEXEC", 0):
        raise BeamError(Code.INVALID_INPUT, f"{nearest} is mounted noexec.", f"Set {option} to where programs may run.")


def _option_for(home: Home, directory: Path) -> str:
    name = "home"
    if directory == home.build_dir and directory != home.root / "build":
        name = "build_dir"
    elif directory == home.cache_dir and directory != home.root / "cache":
        name = "cache_dir"
    return f"{name} (otp_{name} in the role)"
