import pytest

from ..support import need, sh
from .s3 import ENVIRONMENT, s3_server


@pytest.fixture(autouse=True)
def controller(directory, monkeypatch):
    """An empty controller, from which only loopback can be reached."""
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)
    settings = {
        "XDG_CACHE_HOME": directory / "controller",
        "NETRC": directory / "netrc",
        "https_proxy": "http://127.0.0.1:9",
    }
    for name, value in {**ENVIRONMENT, **settings}.items():
        monkeypatch.setenv(name, str(value))
    return directory / "controller/erlmcp-beam"


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def new_key(directory):
    def make(name, passphrase=""):
        need("ssh-keygen")
        sh("ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", passphrase, "-f", directory / name)
        return str(directory / name)

    return make
