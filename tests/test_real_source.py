"""Real OTP, really compiled."""

import os
import pwd
import sys
from pathlib import Path

import pytest

from .support import need, sh
from .support.machine import path_without
from .support.otp import erl, real_source, running_version


@pytest.mark.slow
def test_the_role_compiles_it_and_another_user_installs_it_from_the_cache(play, directory):
    need("sudo", root=True)
    source, nobody = real_source(), pwd.getpwnam("nobody")
    variables = source.vars(otp_methods=["cache", "source"], otp_require=["jit", "tls"])
    no_ccache = {"PATH": f"{Path(sys.executable).parent}:{path_without(directory, 'ccache')}"}  # as on most hosts
    played = play("erlmcp.beam.install", vars={**variables, "otp_home": directory / "first"}, env=no_ccache)
    log = (directory / f"first/logs/build-{source.version}.log").read_text()
    assert "plain recipe" not in log
    assert f"| OTP {source.version} make" in played.output
    assert running_version(directory / "first/current") == source.version
    assert "megaco" in erl(directory / "first/current", "code:lib_dir(megaco)")
    (directory / "first").rename(directory / "out-of-reach")

    home = directory / "another/home"
    home.parent.mkdir()
    os.chown(home.parent, nobody.pw_uid, nobody.pw_gid)
    demands = {"version": source.version, "hashes": True, "max_age": 0, "require": ["jit", "tls", "heap_limits"]}
    tasks = [{"erlmcp.beam.otp_verify": {"home": home, **demands}}]
    as_nobody = {"become": True, "become_user": "nobody", "roles": ["erlmcp.beam.otp"], "post_tasks": tasks}
    play([as_nobody], vars={**variables, "otp_home": home, "otp_methods": ["cache"]})
    assert (home / "current/bin").stat().st_uid == nobody.pw_uid
    (directory / "hello.erl").write_text('#!/usr/bin/env escript\nmain(_) -> io:format("~s", [code:root_dir()]).\n')
    assert sh(home / "current/bin/escript", directory / "hello.erl").startswith(f"{home}/store/")
