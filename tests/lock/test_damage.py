"""A damaged copy in a cache is set aside, and the runtime comes from another host or from its origin."""

import hashlib
import shutil

import pytest

from ..controller.test_cache import Files
from ..support import sh
from ..support.ansible import said
from .conftest import BUNDLE, INSTALL, LOCK, digest_of, entries

SET_ASIDE = "It is set aside, and the runtime comes from elsewhere."


def damage(cache, pattern="artifacts/*.tar.gz"):
    paths = list(cache.glob(pattern))
    for path in paths:
        path.write_bytes(path.read_bytes()[:-9])
    assert paths


def is_sound(cache):
    return all(path.name[:64] == hashlib.sha256(path.read_bytes()).hexdigest() for path in cache.glob("artifacts/*.gz"))


@pytest.mark.slow
def test_a_locked_artifact_comes_from_a_peer_and_is_replaced(fleet, locking, modules, directory):
    cache = directory / "cache"
    fleet.add("a", "b", otp_artifact_cache=cache)
    locking(LOCK)
    damage(cache)
    played = locking(INSTALL)
    assert SET_ASIDE in said(played) and played.count("rescued") == 0 and fleet.builders() == ["a"]
    assert digest_of(modules, directory / "b") == entries(locking.path)[0]["digest"] and is_sound(cache)


@pytest.mark.extended
def test_a_bundle_gets_a_sound_artifact_from_a_host(fleet, locking, directory):
    fleet.add("a", otp_artifact_cache=directory / "cache")
    locking(LOCK)
    damage(directory / "cache")
    assert SET_ASIDE in said(locking(BUNDLE, otp_bundle="bundle", otp_audit_sources=["shipped"]))
    assert is_sound(directory / "cache") and is_sound(directory / "bundle") and fleet.builders() == ["a"]


@pytest.mark.extended
@pytest.mark.parametrize("pattern", ["artifacts/*.tar.gz", "manifests/*.json"])
def test_with_no_lock_and_no_peer_it_comes_from_its_origin(fleet, directory, pattern):
    fleet.add("a", "b")
    fleet.run("--limit=a")
    damage(directory / "cache", pattern)
    refused = fleet.run("--limit=b", variables={"otp_methods": ["cache"]}, code=2)
    assert "is damaged" in refused.output.partition("No method can give this OTP")[2]
    assert SET_ASIDE in said(fleet.run("--limit=b")) and fleet.builders() == ["a", "b"]
    shutil.rmtree(directory / "b")
    assert "WARNING]: /" not in fleet.run("--limit=b", variables={"otp_methods": ["cache"]}).output


@pytest.mark.extended
def test_a_host_that_pulls_a_damaged_artifact_for_itself_then_asks_a_peer(fleet, https, directory):
    sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / "key")
    fleet.add("a", "b")
    fleet.run("--limit=a", variables={"otp_artifact_signing_key": directory / "key"})
    damage(directory / "cache")
    https.routes = Files(directory / "cache")
    served = {"otp_artifact_cache": https.url, "otp_artifact_trusted_keys": [directory / "key.pub"]}
    assert SET_ASIDE in said(fleet.run(variables={**served, "otp_ca_path": https.ca}))
    assert fleet.builders() == ["a"] and fleet.versions("b") == {"25.2.3"}
