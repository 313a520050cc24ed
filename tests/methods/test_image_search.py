"""The method `image` with no image named: it finds the host's own, in a repository that is laid out as Hex's."""

import json
import sys
from pathlib import Path

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import platform
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.images import ImageName
from ansible_collections.erlmcp.beam.plugins.plugin_utils import _https
from ansible_collections.erlmcp.beam.plugins.plugin_utils._image import search
from ansible_collections.erlmcp.beam.plugins.plugin_utils._image.registry import Registry

from ..support import registry as oci
from ..support.ansible import said
from ..support.https import answer
from ..support.machine import path_without
from ..support.otp import running_version, runtime
from ..support.registry import layer, runtime_layer
from .conftest import seal_of

TAGS = [
    "27.3.4-debian-trixie-20260101",
    "27.3.4-debian-trixie-20260301",
    "27.3.4-debian-trixie-20260301-slim",
    "27.3.4-debian-bookworm-20260401-slim",
    "27.3.4.1-debian-trixie-20260501-slim",
    "127.3.4-debian-trixie-20260601",
    "27.3.4-alpine-3.21.9",
    "27.3.4-alpine-3.21.10",
    "27.3.4-alpine-3.22.0",
    "27.3.4-ubuntu-noble-20260113.1",
]


@pytest.mark.parametrize(
    ("distro", "release", "tag"),
    [
        ("debian", "13", "27.3.4-debian-trixie-20260301-slim"),
        ("debian", "trixie", "27.3.4-debian-trixie-20260301-slim"),
        ("debian", "11", None),
        ("alpine", "3.21.2", "27.3.4-alpine-3.21.10"),
        ("ubuntu", "24.04", "27.3.4-ubuntu-noble-20260113.1"),
    ],
)
def test_docker_hubs_list_gives_the_exact_version_on_the_newest_base(https, monkeypatch, distro, release, tag):
    monkeypatch.setattr(search, "HUB_TAGS", https.url + "/{namespace}/{name}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    https.routes["/hexpm/erlang"] = json.dumps({"results": [{"name": name} for name in TAGS]}).encode()
    prefix = search.tag_prefix({"distro": distro, "release": release}, "27.3.4")
    found = search.find(Registry(ImageName.parse(search.DEFAULT_REPOSITORY), _https.client(https.ca)), prefix)
    assert (found and found.tag) == tag and f"name={prefix}" in https.requests[0].path


@pytest.fixture
def no_compiler(directory):
    return {"PATH": f"{Path(sys.executable).parent}:{path_without(directory, 'gcc', 'cc', 'g++', 'clang', 'make')}"}


@pytest.mark.slow
@pytest.mark.measured
def test_a_host_with_no_compiler_gets_a_version_that_apt_lacks(role, play, directory, home, no_compiler):
    version = "25.3.2.21"
    prefix = search.tag_prefix(platform.describe(), version)
    with oci.running(directory, "public") as registry:
        image = registry.push([layer(("etc/os-release", b"")), runtime_layer(runtime(), directory, version)])
        index = registry.push_index([image], f"{prefix}20260301-slim")
        registry.push([layer(("empty", b""))], f"{prefix}20260101")
        variables = {"otp_version": version, "otp_image_repository": registry.name}
        variables["otp_controller_ca_path"] = registry.ca
        refused = role.fails({**variables, "otp_version": "25.3.2.15"}, "--check", env=no_compiler)
        assert "has no tag that begins with 25.3.2.15-" in said(refused) and "cannot build OTP" in said(refused)
        assert role(variables, env=no_compiler).count("rescued") == 0
        assert running_version(home / "current") == version and seal_of(home)["revision"] == index["digest"]

        # A lock holds the image's digest, so a tag that has moved does not matter.
        play("erlmcp.beam.lock", vars={**variables, "otp_home": home, "otp_lock_file": "otp.lock"})
        registry.push([layer(("empty", b""))], f"{prefix}20260301-slim")
        for artifact in directory.glob("controller/**/artifacts/*"):
            artifact.unlink()
        role({**variables, "otp_home": directory / "other", "otp_lock_file": "otp.lock"}, env=no_compiler)
        assert seal_of(directory / "other")["revision"] == index["digest"]
    again = role(variables, env=no_compiler)
    assert again.count("changed") == 0 and "attempt |" not in again.output


@pytest.mark.slow
@pytest.mark.measured
def test_a_rate_limit_is_met_once_and_a_named_source_is_never_sent_to_docker_hub(play, https, directory, source):
    https.routes["/v2/hexpm/erlang/tags/list"] = answer(429, Retry_After="30")
    hosts = {name: {"ansible_connection": "local", "otp_home": directory / name} for name in "ab"}
    variables = source.vars(otp_methods=["cache", "image", "source"], otp_source_checksum="")
    variables.update(otp_version="25.99", otp_controller_ca_path=https.ca)
    mirror = {"otp_image_repository": f"127.0.0.1:{https.server_port}/hexpm/erlang"}
    limited = play.fails("erlmcp.beam.install", "--check", hosts=hosts, vars={**variables, **mirror})
    assert limited.count("failed") == 2 and "HTTP 429" in said(limited) and len(https.requests) == 1
    own = play.fails("erlmcp.beam.install", "--check", hosts=hosts, vars=variables)
    assert "You have named your own source or mirror, so Docker Hub is not asked" in said(own)
