"""The program that a container runs, started as a plain process, so that no engine is needed."""

import json
import subprocess
import sys

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import platform
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.methods.source import container_job

from ..support import sh
from ..support.ansible import environment
from ..support.otp import running_version, stub_source


def outcome(directory, host=None, options=None):
    sh("tar", "-xf", stub_source(directory, install='ln -s "$root" "$prefix/absolute"').path, "-C", directory)
    (directory / "prefix").mkdir()
    request = {"image": "builder", "version": "25.2.3", "options": options or {}, "jobs": 1, "patched": []}
    request.update(
        top=f"{directory}/otp_src_25.2.3",
        prefix=f"{directory}/prefix",
        platform={**platform.describe(), **(host or {})},
    )
    argv = [sys.executable, "-c", f"from {container_job.__name__} import main; main({request!r})"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, env=environment(directory), **pipes) as job:
        said = next(message for message in map(json.loads, job.stdout) if "progress" not in message)
        assert job.poll() is None  # It waits for the host, and ends when its stdin does.
    return said


def test_it_builds_and_warns_of_another_release(directory):
    (warning,) = outcome(directory, host={"release": "0"})["warnings"]
    assert "may not run on the host" in warning
    assert running_version(directory / "prefix") == "25.2.3"
    assert str((directory / "prefix/absolute").readlink()) == "lib/erlang"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"host": {"arch": "vax"}}, "this host is vax"),
        ({"options": {"env": {"CC": "nocc"}}}, "builder cannot build OTP"),
    ],
)
def test_an_unfit_image_is_named(directory, given, said):
    assert said in outcome(directory, **given)["error"]["msg"]
