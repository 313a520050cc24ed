import pytest

from ..audit.test_reports import audit  # noqa: F401  # pylint: disable=unused-import
from ..support import need
from .projects import NEW, OLD
from .shop import Shop


@pytest.fixture
def shop(directory):
    """shop(kind) deploys that kind of release, with these versions of OTP installed. It does not start it."""
    need("setpriv", root=True)
    made = []

    def deploy(kind, versions=(OLD, NEW)):
        made.append(Shop(directory, kind).create(versions))
        made[0].write_control()
        return made[0]

    yield deploy
    for one in made:
        one.stop()
