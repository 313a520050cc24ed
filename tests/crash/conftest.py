import os
import shutil

import pytest

from ..support import need


@pytest.fixture
def planted(first, directory):
    """`first` for sweeps that are meant to fail: their artifacts go with the test's directory."""
    return first(artifacts=directory / "artifacts")


@pytest.fixture
def sweep(first):
    """sweep(count, ...) is `first` with a sample of that size; under `make crash`, with every point."""
    # In memory where we can: an install syncs the whole file system, with all that other programs have written to it.
    memory = os.access("/dev/shm", os.W_OK) and not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
    roomy = memory and shutil.disk_usage("/dev/shm").free > 2**30

    def sampled(count, fault):
        need(root=fault.startswith("power"))
        sample = None if os.environ.get("CRASH_POINTS") == "all" else count
        seed = int(os.environ.get("CRASH_SEED", 0))
        return first(fault=fault, sample=sample, seed=seed, artifacts="/dev/shm" if roomy else None, disk_mb=4096)

    return sampled
