"""The playbook `lock`, and the role with a lock file."""

import json
import shutil

import pytest
import yaml

from ..fleet.test_sharing import other_platform
from ..methods.conftest import seal_of
from ..otp.test_updates import OfferedRevisions
from ..support import need, sh, snapshot
from ..support.ansible import ONLINE, environment, said
from ..support.installs import publish_prebuilt
from ..support.otp import running_version, stub_source
from .conftest import BUNDLE, INSTALL, LOCK, digest_of, entries


@pytest.mark.compat
@pytest.mark.slow
def test_one_host_obtains_it_and_every_host_gets_those_files(fleet, locking, modules, directory):
    fleet.add("a", "b")
    assert "There is no lock file" in locking(INSTALL, fails=True).output
    assert "is out of date: it needs OTP 25.2.3 with source" in locking(LOCK, "--check", fails=True).output
    assert not locking.path.exists() and not (directory / "a").exists()

    played = locking(LOCK, "--diff")
    (entry,) = entries(locking.path)
    assert fleet.builders() == ["a"] and not (directory / "a/current").exists() and not (directory / "b").exists()
    assert (entry["version"], entry["method"], entry["checksum"]) == ("25.2.3", "source", fleet.source.checksum)
    assert f"+  digest: {entry['digest']}" in played.output

    written = snapshot(directory)[locking.path]
    fleet.source.path.unlink()
    locking(INSTALL)
    assert fleet.builders() == ["a"] and fleet.versions() == {"25.2.3"}
    assert digest_of(modules, directory / "a") == digest_of(modules, directory / "b") == entry["digest"]
    again = locking(INSTALL, otp_state="latest")
    assert again.count("changed") == 0 and "attempt |" not in again.output
    assert locking(LOCK, "--check").count("changed") == 0 and snapshot(directory)[locking.path] == written


@pytest.mark.slow
def test_platforms_come_and_go_and_a_limit_keeps_the_others(fleet, locking, directory):
    fleet.add("full", otp_build_min_free_mb=10**9)
    fleet.add("a")
    fleet.add("odd", **other_platform(directory))
    locking(LOCK, "--limit=full,a")
    assert fleet.builders() == ["a"]  # After the first host could not.
    refused = locking(INSTALL, "--limit=odd", fails=True).output
    assert "not_locked" in refused and "i686" in refused and "Run erlmcp.beam.lock" in refused
    locking(LOCK, "--limit=odd")
    assert len(entries(locking.path)) == 2

    del fleet.hosts["odd"]
    fleet.add("gone", ansible_host="127.0.0.1", ansible_port=9)
    assert "could not be read, so the lock may lack their platforms: gone" in locking(LOCK, fails=True).output
    assert len(entries(locking.path)) == 2
    del fleet.hosts["gone"]
    assert locking(LOCK).count("changed") == 0
    assert "drops nothing under --limit" in said(locking(LOCK, "--limit=a", otp_lock_prune=True))
    assert "no host wants" in locking(LOCK, otp_lock_prune=True).output and len(entries(locking.path)) == 1


@pytest.mark.slow
def test_other_files_are_replaced_side_by_side_and_a_lost_artifact_is_made_again(
    fleet, locking, modules, play, directory
):
    stamp = directory / "stamp"
    fleet.source = stub_source(directory, make=fleet.gate.hook, install=f'cp {stamp} "$root/stamp"')
    fleet.add("a", "other", "later", "last")
    stamp.write_text("other")
    locking(INSTALL, "--limit=other", otp_lock_file="", otp_methods=["source"])
    stamp.write_text("locked")
    locking(LOCK, "--limit=a")
    (entry,) = entries(locking.path)
    locking(INSTALL, "--limit=a")
    status = play("erlmcp.beam.status", "--limit=a,other", hosts=fleet.hosts, vars={"otp_status_json": "status.json"})
    assert f"{entry['digest'][7:19]} on a; " in status.output.partition("OTP 25.2.3 differs between hosts of")[2]
    assert [row["differs"] for row in json.loads((directory / "status.json").read_text())] == [True, True]

    locking(INSTALL, "--limit=other")
    stamps = [(directory / f"other/{link}/lib/erlang/stamp").read_text() for link in ("current", "previous")]
    assert stamps == ["locked", "other"]

    cache = directory / "controller/erlmcp-beam/builds"
    shutil.rmtree(cache)
    assert "add source to otp_methods" in locking(INSTALL, "--limit=later", otp_methods=["cache"], fails=True).output
    stamp.write_text("changed")
    assert "digest_mismatch" in locking(INSTALL, "--limit=later", fails=True).output
    assert not list(directory.glob("later/store/*"))
    stamp.write_text("locked")
    locking(INSTALL, "--limit=later")
    assert digest_of(modules, directory / "later") == entry["digest"]
    assert [f"sha256:{path.name[:64]}" for path in cache.glob("*/artifacts/*")] == [entry["artifact"]]


@pytest.mark.slow
def test_under_ansible_pull_a_new_host_needs_no_key_and_no_compiler(fleet, locking, modules, https, directory, home):
    need("git")
    fleet.add("a")
    locking(LOCK, otp_artifact_cache=directory / "published")
    for path in directory.glob("published/artifacts/*"):
        https.routes[f"/otp/artifacts/{path.name}"] = path
    variables = {
        **fleet.source.vars(otp_methods=["cache", "source"], otp_home=str(home), otp_lock_file="otp.lock"),
        "otp_artifact_cache": f"{https.url}/otp",
        "otp_ca_path": https.ca,
    }
    site = directory / "site"
    site.mkdir()
    shutil.copy(locking.path, site)
    plays = [{"hosts": "localhost", "gather_facts": False, "vars": variables, "roles": ["erlmcp.beam.otp"]}]
    (site / "local.yml").write_text(yaml.safe_dump(plays))
    for command in (["init"], ["add", "."], ["commit", "-m", "site"]):
        sh("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *command, cwd=site)
    env = environment(directory, XDG_CACHE_HOME=directory / "its-own")
    sh("ansible-pull", "--url", site, "--directory", directory / "pulled", env=env, input="")
    assert digest_of(modules, home) == entries(locking.path)[0]["digest"] and fleet.builders() == ["a"]


@pytest.mark.extended
def test_a_range_stays_until_latest_is_asked_for_and_a_binary_is_fetched_again_by_its_checksum(
    fleet, locking, https, directory
):
    def release(version):
        publish_prebuilt(https, directory, version)
        with (directory / "index").open("a") as index:
            index.write(f"OTP-{version} : erts-13.1 :\n")

    settings = {"otp_version": "25.x", "otp_methods": ["cache", "prebuilt"], "otp_source_checksum": ""}
    settings.update(otp_prebuilt_url=https.url, otp_ca_path=https.ca, otp_index_url=directory / "index")
    fleet.add("a", "b")
    release("25.1")
    locking(LOCK, **settings)
    release("25.2")
    assert locking(LOCK, **settings).count("changed") == 0
    assert "is out of date" in locking(LOCK, "--check", otp_state="latest", fails=True, **settings).output
    locking(LOCK, otp_state="latest", **settings)
    (entry,) = entries(locking.path)
    assert (entry["request"], entry["version"], entry["origin"]) == ("25.x", "25.2", "otp_prebuilt_url")
    assert locking(LOCK, otp_state="latest", **settings).count("changed") == 0

    shutil.rmtree(directory / "controller")
    (directory / "index").unlink()
    locking(INSTALL, "--limit=b", **settings)
    assert (
        seal_of(directory / "b")["checksum"] == entry["checksum"] and running_version(directory / "b/current") == "25.2"
    )


@pytest.mark.extended
def test_a_packages_revision_is_locked_and_latest_takes_the_next(play, directory):
    apt = OfferedRevisions(directory)
    hosts = {name: {"ansible_connection": "local", "otp_home": directory / name} for name in "ab"}
    variables = {"otp_version": apt.version, "otp_methods": ["cache", "package"], "otp_lock_file": "otp.lock"}
    apt.offer("old")
    play(LOCK, hosts=hosts, vars=variables, env=apt.env)
    apt.offer("old", "new")
    shutil.rmtree(directory / "controller")
    played = play(INSTALL, "--limit=b", hosts=hosts, vars=variables, env=apt.env)
    assert seal_of(directory / "b")["revision"] == apt.old and "apt offers" not in said(played)
    play(LOCK, hosts=hosts, vars={**variables, "otp_state": "latest"}, env=apt.env)
    assert entries(directory / "otp.lock")[0]["revision"] == apt.new
    assert seal_of(directory / "b")["revision"] == apt.old


@pytest.mark.extended
def test_condas_runtime_is_pinned_by_its_package(play, directory, modules):
    need("micromamba")
    hosts = {name: {"ansible_connection": "local", "otp_home": directory / name} for name in "ab"}
    variables = {"otp_version": "28.3.3", "otp_methods": ["cache", "conda"], "otp_lock_file": "otp.lock"}
    assert "cannot be moved" in said(play(LOCK, hosts=hosts, vars=variables, env=ONLINE))
    (entry,) = entries(directory / "otp.lock")
    assert "artifact" not in entry and entry["checksum"] == entry["digest"]
    play(INSTALL, hosts=hosts, vars=variables, env=ONLINE)
    assert digest_of(modules, directory / "b") == entry["digest"]
    assert "cannot go into a bundle" in play.fails(BUNDLE, hosts=hosts, vars={**variables, "otp_bundle": "out"}).output
