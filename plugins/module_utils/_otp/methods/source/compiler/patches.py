"""Applying a user's patches to a source tree, whose compiled Erlang make does not know to be out of date.

A release archive has nearly all its modules compiled. Every source has the preloaded modules compiled, and a
bootstrap compiler with copies of the headers of kernel and stdlib.
"""

from __future__ import annotations

import contextlib
import shutil
import typing as t
from pathlib import Path

from ....._core.errors import BeamError, Code
from ....._host import runner
from ....model.options import patched_files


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


@contextlib.contextmanager
def keeping(top: Path, patched: t.Sequence[str]) -> t.Iterator[None]:
    """A patch may be to a generated file, which is among those that the block removes."""
    saved = {top / name: (top / name).read_bytes() for name in patched if (top / name).is_file()}
    yield
    for path, content in saved.items():
        if not path.exists():
            path.write_bytes(content)


def refresh_bootstrap_headers(top: Path, patched: t.Sequence[str]) -> None:
    """`-include_lib` finds the bootstrap's copy of a header, and not the one that was patched."""
    for name in patched:
        copy = top / "bootstrap" / name
        if name.endswith(".hrl") and copy.is_file() and (top / name).is_file():
            shutil.copyfile(top / name, copy)
