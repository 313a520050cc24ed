import pytest

from .support import Site


@pytest.fixture
def site(play, directory):
    return Site(play, directory)
