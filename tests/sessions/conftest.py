import shutil
import uuid

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host.home import Home
from ansible_collections.erlmcp.beam.plugins.module_utils._sessions.sqlite_store import memory_directory

from ..events.conftest import inbox  # noqa: F401  # pylint: disable=unused-import
from .support import Redis, link_runtime


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["memory", "disk", "redis"])
def store(request):
    """The options that name an empty store of each kind."""
    if request.param != "redis":
        return {"backend": request.param}
    return {"backend": "redis", "redis_url": request.getfixturevalue("redis").url, "redis_prefix": uuid.uuid4().hex}


@pytest.fixture(autouse=True)
def leave_no_memory_store(home):
    yield
    shutil.rmtree(memory_directory(Home.at(str(home))), ignore_errors=True)


@pytest.fixture
def runtime(home):
    return link_runtime(home)


@pytest.fixture(autouse=True)
def tidy(leave_no_process):
    """These tests start processes that outlive a task."""
