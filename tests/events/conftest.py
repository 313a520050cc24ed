import pytest

from ..support import until
from .support import Inbox, kill_all


@pytest.fixture(autouse=True)
def leave_no_process(folder):
    yield
    until(lambda: kill_all(folder))


@pytest.fixture
def inbox(folder):
    return Inbox(folder)
