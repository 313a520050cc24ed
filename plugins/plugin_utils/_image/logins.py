"""The credentials for a registry, from where `docker login` and `podman login` keep them."""

from __future__ import annotations

import base64
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host import runner
from ...module_utils._otp.model.images import DOCKER_HUB, canonical_registry

_DOCKER_HUB_KEY = "https://index.docker.io/v1/"
_HELPER_TIMEOUT = 60
_TOKEN_USER = "<token>"  # How a credential helper marks an identity token.


@dataclass(frozen=True)
class Login:
    username: str
    password: str = field(repr=False)
    is_token: bool = False  # The password is an identity token, which is exchanged as OAuth's refresh tokens are.

    @property
    def header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


def stored_login(registry: str, repository: str = "") -> Login | None:
    for path in _files():
        try:
            if os.path.isfile(path) and (login := _login_in(path, registry, repository)):
                return login
        except (OSError, ValueError, TypeError, AttributeError, KeyError):
            raise BeamError(
                Code.INVALID_INPUT,
                f"The registry logins in {path} cannot be read.",
                "Log in again, or remove the file.",
            ) from None
    return None


def _files() -> list[Path]:
    if named := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    docker = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    until_reboot = (
        Path(runtime, "containers/auth.json") if runtime else Path(f"/run/containers/{os.getuid()}/auth.json")
    )
    lasting = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "containers/auth.json")
    return [docker, until_reboot, lasting]


def _login_in(path: Path, registry: str, repository: str) -> Login | None:
    settings = json.loads(path.read_bytes())
    if helper := settings.get("credHelpers", {}).get(registry):
        return _ask_helper(helper, registry)
    found = {}
    for address, entry in settings.get("auths", {}).items():
        host, _slash, below = address.rpartition("://")[2].partition("/")
        # Podman can keep a login for each namespace. The path in one of Docker's URLs is only the API's version.
        namespace = "" if "://" in address or below.strip("/") in ("v1", "v2") else below.strip("/")
        if canonical_registry(host) == registry and f"/{repository}/".startswith(f"/{namespace}".rstrip("/") + "/"):
            username, _colon, password = base64.b64decode(entry.get("auth") or "").decode().partition(":")
            if token := entry.get("identitytoken"):
                found[namespace] = Login(username or _TOKEN_USER, token, is_token=True)
            elif username:
                found[namespace] = Login(username, password)
    if found:
        return found[max(found, key=len)]
    return _ask_helper(settings["credsStore"], registry) if settings.get("credsStore") else None


def _ask_helper(helper: str, registry: str) -> Login | None:
    """None if the helper is missing or has no login: the image may be public."""
    address = _DOCKER_HUB_KEY if registry == DOCKER_HUB else registry
    argv = [f"docker-credential-{helper}", "get"]
    try:
        said = runner.run(argv, env=os.environ, stdin=address.encode(), timeout=_HELPER_TIMEOUT)
    except OSError:
        return None
    if said.code:
        return None
    answer = json.loads(said.stdout)
    return Login(answer["Username"], answer["Secret"], is_token=answer["Username"] == _TOKEN_USER)
