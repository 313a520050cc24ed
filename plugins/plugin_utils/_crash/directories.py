"""Copying and removing work directories."""

from __future__ import annotations

import sys
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host import runner


def remove(directory: Path) -> None:
    """Remove a directory of ours, but nothing that a step has mounted inside it."""
    command = ["rm", "-rf", *(["--one-file-system"] if sys.platform == "linux" else ["-x"]), str(directory)]
    if directory.exists() and runner.run(command).code:
        runner.run(["chmod", "-R", "u+rwX", directory])
        runner.run(command)


def copy(source: Path, target: Path) -> None:
    clone = "--reflink=auto" if sys.platform == "linux" else "-c"
    done = runner.run(["cp", "-a", clone, f"{source}/.", target])
    if done.code:
        raise BeamError(Code.IO_ERROR, f"Cannot copy {source}: {done.complaint}. Check the space and the rights.")
