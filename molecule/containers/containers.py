"""containers.py create NAME IMAGE, or containers.py destroy NAME."""

from __future__ import annotations

import contextlib
import sys

import docker


def main(action: str, name: str, image: str | None = None) -> None:
    client = docker.from_env(timeout=300)
    with contextlib.suppress(docker.errors.NotFound):
        client.containers.get(name).remove(force=True)
    if action == "create":
        # As an init would, the shell reaps orphans and obeys SIGTERM.
        idle = ["sh", "-c", "trap exit TERM; while :; do sleep 3600 & wait; done"]
        client.containers.create(image, idle, name=name, network_mode="none").start()


if __name__ == "__main__":
    main(*sys.argv[1:])
