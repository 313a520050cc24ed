"""The part of a container build that runs inside the container, as its first process.

It reads one request from stdin. Its stdout carries JSON lines of progress and then the outcome; stderr is the log.
"""

from __future__ import annotations

import json
import os
import sys
import threading
import typing as t
from pathlib import Path

from ...._core import platform
from ...._core.errors import BeamError, Code, explain
from ...model.options import BuildOptions, Identity
from .compiler import toolchain
from .compiler.run import CompileJob, compile_otp


class ContainerRequest(t.TypedDict):
    image: str
    platform: platform.Platform  # the host's
    top: str
    prefix: str
    version: str
    options: Identity
    jobs: int
    patched: list[str]


def main(request: ContainerRequest) -> None:
    replies, lock = os.fdopen(os.dup(1), "w"), threading.Lock()
    os.dup2(2, 1)

    def say(**message: t.Any) -> None:
        with lock:
            replies.write(json.dumps(message) + "\n")
            replies.flush()

    watcher = threading.Thread(target=_end_with_stdin)
    watcher.start()
    try:
        say(warnings=_build(request, lambda **progress: say(progress=dict(progress))))
    except Exception as error:
        say(error=explain(error).as_record())
    watcher.join()  # The host still has to copy the result out.


def _end_with_stdin() -> None:
    """stdin ends when the host's worker does, however it dies. Without its first process the container ends too."""
    try:
        while os.read(0, 4096):
            pass
    finally:
        os._exit(0)


def _build(request: ContainerRequest, report: t.Callable[..., None]) -> list[str]:
    os.umask(0o022)
    os.nice(10)
    image, version, options = request["image"], request["version"], BuildOptions.from_identity(request["options"])
    warnings = _compare(image, platform.describe(), request["platform"])
    try:
        warnings += toolchain.check(version, options, in_image=True)
    except BeamError as error:
        error.cause = f"The image {image} cannot build OTP. {error.cause}"
        raise
    prefix = Path(request["prefix"])
    job = CompileJob(Path(request["top"]), prefix, version, options, request["jobs"], request["patched"])
    warnings += compile_otp(job, sys.stderr.buffer, report)
    for path in prefix.rglob("*"):  # The host takes no absolute link out of an archive.
        if path.is_symlink() and (target := os.readlink(path)).startswith(f"{prefix}/"):
            path.unlink()
            path.symlink_to(os.path.relpath(target, path.parent))
    return warnings


def _compare(image: str, ours: platform.Platform, hosts: platform.Platform) -> list[str]:
    if ours["arch"] != hosts["arch"]:
        raise BeamError(
            Code.INVALID_INPUT,
            f"The image {image} is for {ours['arch']}, and this host is {hosts['arch']}.",
            "Choose another image.",
        )
    here, there = (f"{one['distro']} {one['release']}" for one in map(platform.series, (ours, hosts)))
    if here == there:
        return []
    return [f"The image {image} is {here}, and this host is {there}. The build may not run on the host."]
