import pytest

from .support import Inbox


@pytest.fixture
def inbox(directory):
    return Inbox(directory)


@pytest.fixture(autouse=True)
def tidy(leave_no_process):
    """These tests start processes that outlive a task."""
