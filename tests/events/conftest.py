import pytest

from .support import Inbox


@pytest.fixture
def inbox(folder):
    return Inbox(folder)


@pytest.fixture(autouse=True)
def tidy(leave_no_process):
    """These tests start processes that outlive a task."""
