"""The client of the Docker API, which Podman serves too."""

from __future__ import annotations

import contextlib
import os
import typing as t

from .._core.errors import BeamError, Code
from .urls import redact


def library() -> t.Any:
    """The package docker, which is optional. Raises ImportError."""
    import docker
    import docker.utils.socket

    return docker


@contextlib.contextmanager
def connect(address: str | None, timeout: float, *, missing: BeamError, code: Code, setting: str) -> t.Iterator[t.Any]:
    """A client of the engine at `address`, or else at DOCKER_HOST. A forked process needs one of its own.

    Without the library it raises `missing`. The engine's failures get `code`, and advice to check `setting`.
    """
    try:
        docker = library()
        import requests
        import urllib3
    except ImportError:
        raise missing from None
    environment = {**os.environ, **({"DOCKER_HOST": address} if address else {})}
    failures = (docker.errors.DockerException, requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError)
    try:
        # By keyword: before version 7 of the package, the first parameter is another.
        settings = docker.utils.kwargs_from_env(environment=environment)
        with docker.APIClient(version="auto", timeout=timeout, **settings) as api:
            yield api
    except failures as error:
        where = redact(environment.get("DOCKER_HOST") or "unix:///var/run/docker.sock")
        raise BeamError(
            code,
            f"The container engine at {where} failed: {getattr(error, 'explanation', None) or error}.",
            f"Check that it runs and that this user may use it, or set {setting}.",
        ) from None


def has_image(api: t.Any, image: str) -> bool:
    try:
        api.inspect_image(image)
    except library().errors.NotFound:
        return False
    return True


def remove(api: t.Any, container: str) -> None:
    with contextlib.suppress(library().errors.APIError):  # It may not be running.
        api.kill(container)  # Podman's forced removal would first wait ten seconds for a SIGTERM to work.
    with contextlib.suppress(library().errors.NotFound):
        api.remove_container(container, v=True, force=True)
