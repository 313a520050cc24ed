"""The lock files, the bundle and the cache that 2.0.0 wrote open whole. record_lock.py made them."""

import json
from pathlib import Path

import pytest

from ..lock.conftest import BUNDLE, INSTALL, LOCK, digest_of, entries
from ..support import sh
from ..support.platforms import host_of
from .record_lock import ELIXIR, OTP, TOKEN, elixir, request

RECORDED = [("rocky", "9.3"), ("alpine", "3.23.6")]
NEXT = [("rocky", "9.4"), ("alpine", "3.23.7")]


@pytest.fixture
def run(play, directory):
    """run(playbook, platforms) has a host for each, named after its release. No host may compile."""
    sh("tar", "--no-same-owner", "-xpf", Path(__file__).parent / "2.0.0/lock.tar.gz", "-C", directory)

    def run(playbook, platforms, *args, fails=False, **more):
        hosts = {
            release: {**host_of(directory, distro, release, *(openssl or [(3, 0)])), "otp_home": directory / release}
            for distro, release, *openssl in platforms
        }
        variables = {**request(directory), "otp_methods": ["cache"], "otp_artifact_cache": directory / "locked", **more}
        return (play.fails if fails else play)(playbook, *args, hosts=hosts, vars=variables)

    return run


def built_on(directory, *homes):
    """Return the release of the host that built the runtime which is active in each home."""
    return [(directory / home / "current/lib/erlang/where").read_text().split('"')[-2] for home in homes]


def test_a_lock_serves_the_same_point_release_and_the_next(run, modules, directory):
    path, platforms = directory / "otp.lock", [*RECORDED, ("rocky", "9.5", (3, 2)), NEXT[1]]
    written = path.read_bytes()
    locked = {"otp_lock_file": path, "otp_elixir_url": (directory / "elixir.zip").as_uri(), **elixir(directory)}
    run(INSTALL, platforms, **locked)
    assert built_on(directory, "9.3", "9.5", "3.23.6", "3.23.7") == ["9.3", "9.3", "3.23.6", "3.23.6"]
    assert [digest_of(modules, directory / home) for home in ("3.23.7", "9.5")] == [
        entry["digest"] for entry in entries(path)
    ]
    assert run(LOCK, platforms[2:], **locked).count("changed") == 0 and path.read_bytes() == written


@pytest.mark.slow
def test_a_bundle_serves_the_same_point_release_and_the_next(run, directory):
    run(INSTALL, [*RECORDED, *NEXT], otp_bundle="bundle", otp_artifact_cache=None, **elixir(directory))
    assert built_on(directory, "9.3", "9.4", "3.23.6", "3.23.7") == ["9.3", "9.3", "3.23.6", "3.23.6"]
    assert f"Mix {ELIXIR}" in sh("sh", "-c", f". {directory}/9.4/env.sh; mix --version")
    lenient = {"otp_audit_fail_on": "never", "otp_audit_max_age": "never", "otp_audit_json": "audit.json"}
    run("erlmcp.beam.audit", NEXT[:1], otp_bundle="bundle", **lenient)
    assert OTP in json.dumps(json.loads((directory / "audit.json").read_text())["hosts"])


@pytest.mark.slow
def test_a_signed_cache_serves_the_same_point_release_and_the_next(run, directory):
    trusting = {"otp_artifact_cache": directory / "builds", "otp_artifact_trusted_keys": [directory / "key.pub"]}
    run(INSTALL, [*RECORDED, *NEXT], **trusting)
    assert built_on(directory, "9.3", "9.4", "3.23.6", "3.23.7") == ["9.3", "9.3", "3.23.6", "3.23.6"]


@pytest.mark.slow
def test_of_two_locked_point_releases_each_keeps_its_own_and_a_later_one_gets_the_newest(run, directory):
    path, platforms = directory / "two.lock", [("rocky", release) for release in ("9.3", "9.4", "9.5")]
    written = path.read_bytes()
    run(INSTALL, platforms, otp_lock_file=path)
    assert built_on(directory, "9.3", "9.4", "9.5") == ["9.3", "9.4", "9.4"]
    assert "attempt |" not in run(INSTALL, platforms, otp_lock_file=path).output
    run(LOCK, platforms, otp_lock_file=path, otp_state="latest")
    assert path.read_bytes() == written


@pytest.mark.slow
def test_the_address_of_a_mirror_leaves_the_lock_and_never_reaches_a_bundle(run, directory):
    path, platforms = directory / "mirror.lock", RECORDED[:1]
    before = [*entries(path), *entries(path, "companions")]
    locked = {"otp_lock_file": path, "otp_elixir_url": (directory / "elixir.zip").as_uri(), **elixir(directory)}
    run(BUNDLE, platforms, **locked, otp_bundle="new", otp_audit_sources=["shipped"])
    assert TOKEN in path.read_text() and TOKEN not in (directory / "new/otp.lock").read_text()
    refused = run(LOCK, platforms, "--check", "--diff", fails=True, **locked).output
    assert "Run erlmcp.beam.lock without --check" in refused and TOKEN not in refused
    run(LOCK, platforms, **locked)
    assert [*entries(path), *entries(path, "companions")] == [
        {**entry, "origin": variable} for entry, variable in zip(before, ("otp_source_url", "otp_elixir_url"))
    ]
