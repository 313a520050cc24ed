"""Nothing goes backwards unasked: the role's refusals, through playbooks. test_plan.py has every rule."""

import pytest

from ..support import snapshot
from ..support.conda import stand_in_conda
from ..support.installs import Gate, publish_prebuilt
from ..support.otp import running_version, stub_source


def test_an_older_pin_is_refused_before_any_work_and_under_check(role, install, home, directory):
    install("25.2.3")
    gate = Gate(directory, is_open=True)
    older = stub_source(directory, "25.1", make=gate.hook).vars()
    before = snapshot(home)
    for args in ([], ["--check"]):
        output = role.fails(older, *args).output
        assert output.count("fatal:") == 1 and "set otp_allow_downgrade: true" in output
    assert snapshot(home) == before and gate.count() == 0


@pytest.mark.slow
def test_an_older_pin_is_installed_when_that_is_allowed(role, install, home, directory):
    install("25.2.3")
    role(stub_source(directory, "25.1").vars(otp_allow_downgrade=True))
    assert (running_version(home / "current"), running_version(home / "previous")) == ("25.1", "25.2.3")


@pytest.mark.compat
def test_the_default_version_replaces_nothing(role, install, home):
    install("25.1")
    assert "its default, 28.3.1, would replace OTP 25.1" in role.fails({}).output
    assert running_version(home / "current") == "25.1"


@pytest.mark.compat
def test_a_version_and_a_version_file_must_agree(role, install, directory):
    install("25.1")
    (directory / ".tool-versions").write_text("erlang 25.1\n")
    both = {"otp_version_file": ".tool-versions", "otp_version": "25.2.3"}
    assert "otp_version is 25.2.3, and .tool-versions says 25.1" in role.fails(both).output


@pytest.mark.slow
@pytest.mark.compat
def test_a_default_build_does_not_replace_a_patched_one(role, play, home, directory):
    (directory / "mark.patch").write_text("--- a/mark.c\n+++ b/mark.c\n@@ -1 +1 @@\n-plain\n+patched\n")
    variables = stub_source(directory, files={"mark.c": "plain\n"}, install='cp mark.c "$prefix"').vars(otp_home=home)
    play([{"roles": [{"role": "erlmcp.beam.otp", "otp_build_patches": [directory / "mark.patch"]}]}], vars=variables)
    assert "was built with otp_build_patches, which this run does not set" in role.fails(variables).output
    assert (home / "current/mark.c").read_text() == "patched\n"
    role({**variables, "otp_build_patches": []})
    assert (home / "current/mark.c").read_text() == "plain\n"


@pytest.mark.slow
def test_an_index_that_lags_changes_nothing(role, install, home, directory):
    install("25.2.9")
    (directory / "index").write_text("OTP-25.2.8 : erts-13 # :\n")
    latest = {"otp_version": "25.x", "otp_state": "latest", "otp_index_url": (directory / "index").as_uri()}
    assert role({**latest, "otp_source_url": stub_source(directory, "25.2.8").path.as_uri()}).count("changed") == 0
    assert running_version(home / "current") == "25.2.9"


@pytest.mark.slow
def test_a_binary_that_lacks_an_application_of_the_active_tree_is_skipped(role, install, https, home, directory):
    mnesia = 'mkdir -p "$root/lib/mnesia-1/ebin"; touch "$root/lib/mnesia-1/ebin/mnesia.app"'
    install("25.1", install=mnesia)
    publish_prebuilt(https, directory, "25.99")
    binary = {"otp_methods": ["prebuilt", "source"], "otp_prebuilt_url": https.url, "otp_ca_path": https.ca}
    played = role(stub_source(directory, "25.99", install=mnesia).as_release(**binary))
    assert "The prebuilt build lacks mnesia" in played.output
    assert running_version(home / "current") == "25.99" and (home / "current/lib/erlang/lib/mnesia-1").is_dir()


@pytest.mark.slow
def test_conda_is_used_only_when_it_is_named(play, home, directory):
    path = {"environment": {"PATH": f"{stand_in_conda(directory / 'bin')}:/usr/bin:/bin"}}
    variables = {"otp_version": "28.3.1", "otp_home": home, "otp_download_retries": 0}
    play.fails([{"roles": ["erlmcp.beam.otp"], **path}], vars=variables)
    assert not (home / "current").exists()
    play([{"roles": ["erlmcp.beam.otp"], **path}], vars={**variables, "otp_methods": ["conda"]})
    assert running_version(home / "current") == "28.3.1"


@pytest.mark.slow
def test_a_failure_is_told_once_and_a_later_success_clears_it(role, modules, install, directory):
    install("25.1")
    broken = stub_source(directory, make="echo 'a.c:1: error: the cause'; false")
    failures = [line for line in role.fails(broken.vars()).output.splitlines() if line.startswith("fatal:")]
    assert sum("error: the cause" in line for line in failures) == 1
    assert modules("otp_info")["failures"]
    role({"otp_version": "25.1"})
    assert modules("otp_info")["failures"] == {}
