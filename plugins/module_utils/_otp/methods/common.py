"""What the binary methods share."""

from __future__ import annotations

import os
import typing as t
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._host import runner
from ..._host.urls import redact_text


def run(argv: list[str], cwd: Path | None = None, **env: str) -> str:
    """Run a package client as the host has it set up, and return its output."""
    return succeeded(argv[0], runner.run(argv, cwd=cwd, env=runner.environment(**env))).text


def succeeded(program: str, done: runner.Finished) -> runner.Finished:
    if done.code < 0:
        raise BeamError(Code.WORKER_CRASHED, f"{program} was killed by signal {-done.code}.", "Run again.")
    if done.code:
        said = redact_text(done.complaint or " ".join(done.text.split()))
        if "No space left" in said:
            raise BeamError(Code.NO_SPACE, f"{program} found the disk full.", "Free some space, then run again.")
        raise BeamError(Code.UNAVAILABLE, f"{os.path.basename(program)} failed: {said[-400:]}", output=said[-4000:])
    return done


def rewrite(files: t.Iterable[Path], old: str, new: str) -> None:
    for path in files:
        facts = path.stat()
        path.write_bytes(path.read_bytes().replace(os.fsencode(old), os.fsencode(new)))
        os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
