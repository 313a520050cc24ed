"""The compiled Erlang that comes with OTP's source, which make does not know to be out of date.

A release archive has nearly all its modules compiled. Every source has the preloaded modules compiled, and a
bootstrap compiler with copies of the headers of kernel and stdlib.
"""

from __future__ import annotations

import contextlib
import shutil
import typing as t
from pathlib import Path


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
