import shutil
import tempfile
from pathlib import Path

import pytest

from .engine import podman


@pytest.fixture(scope="session")
def engine():
    folder = Path(tempfile.mkdtemp(prefix="eb-"))
    folder.chmod(0o755)
    try:
        with podman(folder) as running:
            yield running
    finally:
        shutil.rmtree(folder, ignore_errors=True)
