import pytest


@pytest.fixture(autouse=True)
def tidy(leave_no_process):
    """These tests start processes that outlive a task."""
