import json
import os
import shutil

import pytest

from ..support import ROOT, need, sh, snapshot
from ..support.ansible import environment
from ..support.otp import running_version, stub_source
from .conftest import assert_tidy


def test_a_first_install_then_nothing_to_do(role, play, source, home, folder):
    predicted = role(source.vars(), "--check", "--diff")
    assert (predicted.count("changed"), home.exists()) == (1, False)
    assert '+    "current": "store/25.2.3-' in predicted.output

    role(source.vars())
    assert running_version(home / "current") == running_version(home / "otp-25.2.3") == "25.2.3"
    assert_tidy(home, trees=1)

    source.path.unlink()
    before = snapshot(home)
    show = {"debug": {"msg": "fact={{ ansible_facts.otp_result | to_json }} var={{ otp_result.method }}"}}
    again = play([{"roles": ["erlmcp.beam.otp"], "post_tasks": [show]}], "-vvv", vars=source.vars(otp_home=home))
    assert again.count("changed") == 0
    assert again.output.count("Using module file") == 1
    assert snapshot(home) == before  # A VM's boot would have been noted.
    assert "var=source" in again.output and f"{home}/otp-25.2.3" in again.output.partition("fact=")[2]
    assert role(source.vars(), "--check").count("changed") == 0
