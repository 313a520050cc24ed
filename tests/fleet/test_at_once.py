"""A host that lacks a runtime whose artifact is in the cache begins, unpacks and commits with one module."""

import os
import pwd
import re
import shutil

import pytest

from ..support import HOST_PYTHON, need, sh
from ..support.installs import assert_tidy
from ..support.otp import stub_source


def modules_of(played):
    return re.findall(r"Using module file \S+/(\w+)\.py", played.output)


@pytest.fixture
def cached(fleet):
    """The fleet, with the artifact in its cache and one host, `new`, that has nothing."""
    fleet.add("first")
    fleet.run()
    fleet.hosts.clear()
    fleet.add("new")
    return fleet


@pytest.mark.compat
def test_it_takes_two_modules_and_a_switch_sends_no_artifact(cached, directory):
    played = cached.run("-vvv", variables={"otp_activate": False})
    assert modules_of(played) == ["_otp_check", "_otp_install"] and played.count("changed") == 1
    assert not (directory / "new/current").exists()
    assert modules_of(cached.run("-vvv")) == ["_otp_check", "otp_attempt"]
    assert cached.versions() == {"25.2.3"} and cached.builders() == ["first"]
    assert_tidy(directory / "new", trees=1)


@pytest.mark.slow
@pytest.mark.parametrize(("trusting", "runs"), [("otp_ca_path", 1), ("otp_controller_ca_path", 2)])
def test_a_host_downloads_it_or_else_is_brought_it_within_the_same_attempt(cached, https, directory, trusting, runs):
    cache = directory / "cache"
    https.routes.update({f"/{path.relative_to(cache)}": path for path in cache.glob("*/*") if path.is_file()})
    keys = [sh("ssh-keygen", "-y", "-f", directory / "controller/erlmcp-beam/signing-key")]
    variables = {"otp_artifact_cache": https.url, "otp_artifact_trusted_keys": keys, trusting: https.ca}
    played = cached.run("-vvv", variables=variables)
    assert modules_of(played) == ["_otp_check", *["_otp_install"] * runs] and played.count("rescued") == 0
    assert cached.versions() == {"25.2.3"}
    assert_tidy(directory / "new", trees=1)


@pytest.mark.slow
def test_a_refusal_comes_before_anything_is_unpacked(cached, directory):
    cached.run(variables=stub_source(directory, "25.3").vars())
    assert "otp_allow_downgrade" in cached.run(code=2).output
    assert cached.versions() == {"25.3"}
    assert_tidy(directory / "new", trees=1)


@pytest.mark.slow
def test_a_failure_goes_to_the_rescue_which_tries_the_next_method(fleet, directory):
    picky = 'sed -i "1a case \\$0 in */odd/*) exit 1;; esac" "$root/bin/erl"'
    fleet.source = stub_source(directory, make=fleet.gate.hook, install=f"grep -q /odd/ prefix || {picky}")
    fleet.add("first")
    fleet.run()
    fleet.hosts.clear()
    fleet.add("odd")
    played = fleet.run("-vvv")
    assert "The shared build was discarded" in played.output and played.count("rescued") == 1
    assert "otp_unpack" not in modules_of(played) and fleet.builders() == ["first", "odd"]
    assert_tidy(directory / "odd", trees=1)


@pytest.mark.slow
def test_a_module_that_is_killed_after_its_commit_still_counts_as_a_change(cached, directory):
    python = directory / "python"
    kill_once = f"test -e {directory}/new/current && mkdir {directory}/killed 2>/dev/null && exit 137"
    python.write_text(f'#!/bin/sh\nsaid=$({HOST_PYTHON} "$@")\n{kill_once}\nprintf "%s\\n" "$said"\n')
    python.chmod(0o755)
    cached.add("new", ansible_python_interpreter=python)
    assert cached.run().count("changed") == 1 and (directory / "killed").exists()
    assert cached.versions() == {"25.2.3"}


@pytest.mark.slow
def test_root_unpacks_as_the_owner_of_the_home_and_makes_the_links_itself(cached, directory):
    need(root=True)
    nobody, home = pwd.getpwnam("nobody"), directory / "new"
    home.mkdir()
    shutil.chown(home, nobody.pw_uid, nobody.pw_gid)
    played = cached.run("-vvv", variables={"otp_link_dir": directory / "links"})
    assert modules_of(played) == ["_otp_check", "_otp_install"] and cached.versions() == {"25.2.3"}
    assert {path.lstat().st_uid for path in home.rglob("*")} == {nobody.pw_uid}
    assert os.lstat(directory / "links/erl").st_uid == 0
