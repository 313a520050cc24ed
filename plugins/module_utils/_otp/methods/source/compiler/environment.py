"""The allow-listed environment in which the toolchain is probed and OTP is built."""

from __future__ import annotations

import os
import re
import shutil
import sys
from pathlib import Path

from ....._host import processes
from ....model.options import BuildOptions


def environment(options: BuildOptions, scratch: Path) -> dict[str, str]:
    path = [directory for directory in os.environ.get("PATH", os.defpath).split(os.pathsep) if os.path.isabs(directory)]
    env = {"PATH": os.pathsep.join(path), "HOME": str(scratch), "TMPDIR": str(scratch), "LC_ALL": "C"}
    env.update(options.env)
    env.setdefault("CXXFLAGS", re.sub(r"(^|\s)-std=\S+", "", env.get("CFLAGS", "")))
    for name in ("CFLAGS", "CXXFLAGS"):
        # configure's own default has -g, which costs a third of the C compiler's time. It insists on an -O.
        flags = env.get(name, "")
        optimise = [] if re.search(r"(^|\s)-O", flags) else ["-O2"]
        env[name] = " ".join([*optimise, *(["-g"] if options.debug_symbols else []), flags.strip()]).strip()
    return {**env, **processes.marker()}


def program(env: dict[str, str], *names: str) -> str | None:
    """The first of these that is on the build's PATH."""
    return next((name for name in names if shutil.which(name, path=env["PATH"])), None)


def compilers(env: dict[str, str]) -> tuple[str, str]:
    """The C and C++ commands that configure will choose."""
    c = env.get("CC") or program(env, "gcc", "cc", "clang") or "gcc"
    return c, env.get("CXX") or program(env, "g++", "c++", "clang++") or "g++"


def openssl_prefix(options: BuildOptions) -> str | None:
    """macOS has no OpenSSL of its own, so Homebrew's is the default there."""
    if options.openssl or sys.platform != "darwin":
        return options.openssl
    return next(filter(os.path.isdir, ("/opt/homebrew/opt/openssl@3", "/usr/local/opt/openssl@3")), None)
