import pytest


@pytest.fixture
def planted(first, folder):
    """`first` for sweeps that are meant to fail: their artifacts go with the test's folder."""
    return first(artifacts=folder / "artifacts")
