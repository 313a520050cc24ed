"""Copying and removing work directories."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code


def remove(directory: Path) -> None:
    """Remove a directory of ours, but nothing that a step has mounted inside it."""
    command = ["rm", "-rf", *(["--one-file-system"] if sys.platform == "linux" else ["-x"]), str(directory)]
    if directory.exists() and subprocess.run(command, capture_output=True, check=False).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", directory], capture_output=True, check=False)
        subprocess.run(command, capture_output=True, check=False)


def copy(source: Path, target: Path) -> None:
    clone = "--reflink=auto" if sys.platform == "linux" else "-c"
    done = subprocess.run(["cp", "-a", clone, f"{source}/.", target], capture_output=True, text=True, check=False)
    if done.returncode:
        raise BeamError(Code.IO_ERROR, f"Cannot copy {source}: {done.stderr.strip()}. Check the space and the rights.")
