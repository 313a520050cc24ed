"""Talking to micromamba, mamba or conda, whichever the host has."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
import typing as t
from pathlib import Path

from ..._core.errors import BeamError, Code
from .common import run

_NOT_OFFERED = ("does not exist", "PackagesNotFound", "nothing provides", "ResolvePackageNotFound")
# Copies, because a hard link would share each file with the client's cache and with every other tree.
_SETTINGS = {"ALWAYS_COPY": "true", "REGISTER_ENVS": "false", "REMOTE_MAX_RETRIES": "1"}


def build_on_offer(version: str) -> str:
    """The build that the client would install now. This asks the channel."""
    with tempfile.TemporaryDirectory(prefix="erlmcp-") as directory:
        plan = create(Path(directory, "planned"), version, "--dry-run", "--json")
    with contextlib.suppress(ValueError, KeyError, StopIteration):
        erlang = next(package for package in json.loads(plan)["actions"]["LINK"] if package["name"] == "erlang")
        return t.cast("str", erlang["build_string"])
    raise BeamError(Code.UNAVAILABLE, f"{find()} did not say which build of erlang {version} it offers.")


def find() -> str:
    names = ("micromamba", "mamba", "conda", os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"))
    client = next(filter(None, (shutil.which(name) for name in names if name)), None)
    if not client:
        raise BeamError(Code.UNAVAILABLE, "The host has no micromamba, mamba or conda on its PATH.")
    return client


def create(prefix: Path, version: str, *more: str, build: str | None = None) -> str:
    argv = [find(), "create", "--yes", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
    env = {f"{family}_{name}": value for family in ("CONDA", "MAMBA") for name, value in _SETTINGS.items()}
    try:
        return run([*argv, *more, f"erlang=={version}" + (f"={build}" if build else "")], None, **env)
    except BeamError as error:
        said = error.details.pop("output", "")
        if any(sign in said for sign in _NOT_OFFERED) and "not loaded" not in said:  # That is a dead network.
            raise BeamError(Code.UNAVAILABLE, f"conda-forge does not offer erlang {version} here.") from None
        raise
