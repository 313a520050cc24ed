"""Which release a unit starts, from what systemctl shows."""

import types

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.inspection import dependents, relinks, units
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.rollout.commands import Command
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.rollout.recipe import ServiceRecipe
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.rollout.relinking import Relinking


def release(root):
    (root / "releases/1").mkdir(parents=True)
    (root / "releases/start_erl.data").write_text("15.1 1")
    (root / "releases/1/shop.rel").write_text('{release, {"shop", "1"}, {erts, "15.1"}, [{kernel, "10.1"}]}.')
    (root / "bin").mkdir()
    (root / "bin/shop").write_text("#!/bin/sh\n")
    return root


@pytest.fixture
def unit(monkeypatch):
    """unit(program, arguments) makes systemctl show that command for any unit."""

    def write(program, arguments, directory=""):
        command = f"{{ path={program} ; argv[]={program} {arguments} ; ignore_errors=no }}"
        monkeypatch.setattr(units, "is_booted", lambda: True)
        monkeypatch.setattr(units, "show", lambda *_: [{"ExecStart": command, "WorkingDirectory": str(directory)}])

    return write


def test_a_version_that_names_its_otp_and_its_commit_is_not_taken_for_a_relink():
    assert not relinks.is_relink("1.4.0+otp27.3.4-3fa9c1d2") and relinks.is_relink("1.4.0+otp27.3.4-relink-3fa9c1d2")


def test_the_program_decides_whatever_its_path_and_its_arguments(directory, unit):
    other, own = release(directory / "shop"), release(directory / "shop två")
    unit(own / "bin/shop", f"start --import {other}/releases")
    assert dependents.started_by("shop") == [str(own)]


def test_a_release_is_found_behind_a_wrapper_or_a_shell(directory, unit):
    root, wrapper = release(directory / "shop"), directory / "run shop"
    wrapper.write_text(f'#!/bin/sh\nAPP={root}\nexec "$APP/bin/shop" start\n')
    for command in ((wrapper, ""), ("/usr/bin/env", f"{root}/bin/shop start"), ("/bin/sh", "-c bin/shop start", root)):
        unit(*command)
        assert dependents.started_by("shop") == [str(root)], command


def test_the_audit_is_given_the_link_through_which_a_restarted_unit_starts(directory, unit):
    (directory / "current").symlink_to(release(directory / "first"))
    unit(directory / "current/bin/shop", "start")
    recipe = ServiceRecipe(restart=[Command(["systemctl", "restart", "--", "shop.service", "other.service"])])
    relinking = Relinking(None, types.SimpleNamespace(recipe=recipe), False, ())
    assert relinking.paths() == [str(directory / "current/bin/shop")]
