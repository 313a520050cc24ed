"""Applying a user's patches to a source tree."""

from __future__ import annotations

import typing as t
from pathlib import Path

from ...._core.errors import BeamError, Code
from ...._host import runner
from ...model.patched import patched_files


def apply(top: Path, texts: t.Sequence[str], log: t.BinaryIO) -> list[str]:
    """Apply them in order. Returns the files that they name, relative to `top`."""
    for number, text in enumerate(texts, 1):
        argv = ["patch", "-p1", "--batch", "--forward", "--fuzz=0", "--no-backup-if-mismatch"]
        data = (text if text.endswith("\n") else text + "\n").encode()
        done = runner.run(argv, stdin=data, cwd=top, merged=True)
        log.write(done.stdout)
        if done.code:
            said = " ".join(done.text.split())[:400]
            raise BeamError(
                Code.BUILD_FAILED,
                f"Patch {number} does not apply: {said}.",
                "Make it against this version, with a/ and b/ in its paths.",
                phase="patch",
                first_error=said,
            )
    return patched_files(texts)
