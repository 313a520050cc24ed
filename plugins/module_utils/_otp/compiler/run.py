"""From an extracted source tree to an installed prefix."""

from __future__ import annotations

import typing as t
from pathlib import Path

from ..options import BuildOptions
from . import output
from .environment import environment, openssl_prefix, program


def compile_otp(
    top: Path,
    prefix: Path,
    version: str,
    options: BuildOptions,
    jobs: int,
    log: t.BinaryIO,
    report: t.Callable[..., None],
    ccache_dir: Path | None = None,
) -> list[str]:
    """Configure, make and install, using the parent of `top` as scratch. Returns warnings."""
    env = {**environment(options, top.parent), "ERL_TOP": str(top)}
    make = program(env, "gmake", "make") or "make"
    flags = [f"--prefix={prefix}", *options.flags, *(f"--without-{app}" for app in options.skip)]
    flags += [f"--with-ssl={options.openssl}"] if openssl_prefix(options) else []
    steps = {"configure": ["./configure", *flags], "make": [make, f"-j{jobs}"], "install": [make, "install"]}
    for phase, argv in steps.items():
        report(phase=phase, progress="")
        outcome = output.run(argv, top, env, log)
        if outcome.code:
            raise outcome.error(phase)
    return []
