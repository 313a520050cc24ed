import shutil
import tempfile
from pathlib import Path

import pytest

from .engine import podman


@pytest.fixture(scope="session")
def engine():
    directory = Path(tempfile.mkdtemp(prefix="eb-"))
    directory.chmod(0o755)
    try:
        with podman(directory) as running:
            yield running
    finally:
        shutil.rmtree(directory, ignore_errors=True)
