"""1.0.0 left the prebuilt modules in a tree whose headers it had patched. Such a tree and its artifact are rebuilt."""

import hashlib
from pathlib import Path

import pytest

from ..support import sh
from .stand_in import HEADER_PATCH, NO_COMPILER

RELEASES = pytest.mark.parametrize(("release", "is_kept"), [("1.0.0", False), ("1.1.0", True), ("2.0.0", True)])


def unpack(release, directory):
    """Returns the request that the release was given."""
    sh("tar", "--no-same-owner", "-xpf", Path(__file__).parent / release / "patched.tar.gz", "-C", directory)
    checksum = hashlib.sha256((directory / "source.tar.gz").read_bytes()).hexdigest()
    return {"version": "27.3", "build_env": NO_COMPILER, "source_checksum": checksum, "patch_texts": [HEADER_PATCH]}


@RELEASES
def test_the_tree(modules, role, directory, home, release, is_kept):
    request = unpack(release, directory)
    recorded = (home / "current").resolve()
    (directory / "x.patch").write_text(HEADER_PATCH)
    variables = {f"otp_{name}": request[name] for name in ("version", "build_env", "source_checksum")}
    role(
        {
            **variables,
            "otp_build_patches": [directory / "x.patch"],
            "otp_source_url": (directory / "source.tar.gz").as_uri(),
        }
    )
    assert ((home / "current").resolve() == recorded) == is_kept and recorded.exists()


@RELEASES
def test_the_artifact(modules, directory, release, is_kept):
    request, artifact = unpack(release, directory), directory / "artifact.tar.gz"
    origin = {"url": artifact.as_uri(), "checksum": hashlib.sha256(artifact.read_bytes()).hexdigest()}
    result = modules.result(
        modules.start("otp_unpack", home=str(directory / "other"), method="cache", **request, **origin)
    )
    assert result["failed"] != is_kept, result
    assert is_kept or "erlmcp.beam 1.0.0" in result["msg"]
