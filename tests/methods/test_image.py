"""The method `image`, through the role, against a real registry."""

import base64
import json
import tarfile

import pytest

from ..support import registry as oci
from ..support.ansible import environment
from ..support.installs import assert_tidy
from ..support.machine import script
from ..support.otp import running_version, runtime
from ..support.registry import PASSWORD, ROOT, USER, layer, runtime_layer
from .conftest import audit, seal_of

pytestmark = [pytest.mark.slow, pytest.mark.measured]
VERSION = "25.2.3"


@pytest.fixture
def otp(directory):
    return runtime_layer(runtime(), directory, VERSION)


def test_a_fleet_gets_its_platforms_runtime_from_one_pull(play, directory, otp):
    base = layer((f"{ROOT}/lib/old-1.0/ebin/old.beam", b"old"), (f"{ROOT}/notes", b"old"), ("etc/shadow", b"x"))
    top = layer(
        (f"{ROOT}/lib/.wh.old-1.0", b""),
        (f"{ROOT}/notes", b"new"),
        (f"{ROOT}/bin/absolute", tarfile.SYMTYPE, f"/{ROOT}/notes"),
        (f"{ROOT}/outside", tarfile.SYMTYPE, "/etc/shadow"),
    )
    with oci.running(directory, "public") as registry:
        others = [registry.push([base], architecture="riscv64"), registry.push([base], None, "unknown", "unknown")]
        ours = [registry.push([base, otp, top], architecture=name) for name in ("amd64", "arm64")]
        index = registry.push_index([*others, *ours], "1")
        hosts = {name: {"ansible_connection": "local", "otp_home": directory / name} for name in "abc"}
        play("erlmcp.beam.install", vars=registry.vars(VERSION), hosts=hosts)
        assert registry.pulls("manifests/1") == registry.pulls(registry.stored(otp).parent.name) == 1
    for home in (directory / name for name in hosts):
        root = home / "current/lib/erlang"
        assert running_version(home / "current") == VERSION
        assert (seal_of(home)["url"], seal_of(home)["revision"]) == (f"image:{registry.name}:1", index["digest"])
        assert (root / "bin/absolute").read_text() == "new"
        assert not (root / "lib/old-1.0").exists() and not (root / "outside").is_symlink()
    # The registry is gone, and is not needed.
    assert play("erlmcp.beam.install", vars=registry.vars(VERSION), hosts=hosts).count("changed") == 0
    assert f"image {index['digest'][7:19]}" in audit(play, directory / "a")


@pytest.mark.extended
def test_a_tag_that_moves_is_followed_on_request_and_another_image_always(role, directory, home, otp):
    with oci.running(directory) as registry:
        first = registry.push([otp], "1")
        role(registry.vars(VERSION))
        second = registry.push([otp, layer((f"{ROOT}/fix", b""))], "1")
        assert role(registry.vars(VERSION)).count("changed") == 0
        role(registry.vars(VERSION, otp_state="latest"))
        assert seal_of(home)["revision"] == second["digest"] and (home / "current/lib/erlang/fix").exists()

        third = registry.push([otp, layer((f"{ROOT}/other", b""))], "2")
        role(registry.vars(VERSION, tag="2"))
        assert seal_of(home)["revision"] == third["digest"]
    role(registry.vars(VERSION, tag=f"1@{first['digest']}"))  # It is still in the store.
    assert seal_of(home)["revision"] == first["digest"]
    assert_tidy(home, trees=3)


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_credentials_stay_on_the_controller(role, directory, home, otp, auth):
    docker = directory / "docker"
    env = {
        "DOCKER_CONFIG": docker,
        "XDG_RUNTIME_DIR": docker,
        "XDG_CONFIG_HOME": docker,
        "ANSIBLE_KEEP_REMOTE_FILES": "1",
    }
    env["ANSIBLE_REMOTE_TEMP"] = directory / "remote"
    with oci.running(directory, auth) as registry:
        registry.push([otp], "1")
        assert "run docker login" in role.fails(registry.vars(VERSION), env=env).output
        login = {"otp_image_username": USER, "otp_image_password": PASSWORD + "\n"}
        output = role(registry.vars(VERSION, **login), "-vvvv", env=env).output
        assert running_version(home / "current") == VERSION

        encoded = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        stored = [path for top in (home, directory / "remote") for path in top.rglob("*") if path.is_file()]
        assert any(path.name == "AnsiballZ_otp_unpack.py" for path in stored)
        for text in (output.encode(), *(path.read_bytes() for path in stored)):
            assert b"s3cret" not in text and encoded.encode() not in text

        script(docker / "docker-credential-test", f"echo '{json.dumps({'Username': USER, 'Secret': PASSWORD})}'")
        settings = {
            "basic": {"auths": {f"https://{registry.address}/v1/": {"auth": encoded}}},
            "token": {"auths": {registry.address: {}}, "credsStore": "test"},
        }
        (docker / "config.json").write_text(json.dumps(settings[auth]))
        env["PATH"] = f"{docker}:{environment(directory)['PATH']}"
        role(registry.vars(VERSION, otp_home=directory / "other"), env=env)


def test_what_is_wrong_with_an_image_is_said_and_nothing_is_installed(role, directory, home, otp):
    with oci.running(directory) as registry:
        registry.push([otp], "1")
        registry.push([otp], "risc", architecture="riscv64")
        assert f"has OTP {VERSION}, not 25.3" in role.fails(registry.vars("25.3")).output
        assert "is for riscv64, not" in role.fails(registry.vars(VERSION, tag="risc")).output
        assert "has no image" in role.fails(registry.vars(VERSION, tag="absent")).output
        registry.stored(otp).write_bytes(otp[:-1] + b"x")
        # Not a reason to try the next method.
        assert "checksum_mismatch" in role.fails(registry.vars(VERSION, otp_methods=["image", "package"])).output
    assert_tidy(home, trees=0)
