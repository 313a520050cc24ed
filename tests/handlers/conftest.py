import pytest

from .support import Site


@pytest.fixture
def site(play, folder):
    return Site(play, folder)
