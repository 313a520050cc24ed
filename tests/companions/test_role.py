"""Elixir beside the OTP that the role or a switch makes active."""

import pytest

from ..support.ansible import said, warnings_of
from .test_companions import ELIXIR, elixir, serve  # noqa: F401  # pylint: disable=unused-import
from .test_companions import source as full_source


def test_a_switch_to_a_major_with_no_elixir_is_refused_unless_allowed(modules, directory, elixir):  # noqa: F811
    modules("otp_build", version="25.2.3", src=full_source(directory).path)
    modules("otp_switch", version="25.2.3")
    modules("otp_companion", **elixir)
    assert modules.fails("otp_attempt", version="26.0")["error"] == "incompatible"
    begun = modules("otp_attempt", version="26.0", allow_incompatible=True)
    assert begun["status"] == "installing" and "elixir is installed for OTP 25 and not for 26" in warnings_of(begun)
    assert "elixir" not in warnings_of(modules("otp_attempt", version="25.3"))


@pytest.mark.slow
@pytest.mark.measured
def test_a_version_files_elixir_is_mentioned_once_or_installed_on_request(role, modules, home, directory, elixir):  # noqa: F811
    modules("otp_build", version="25.2.3", src=full_source(directory).path)
    (directory / ".tool-versions").write_text(f"erlang 25.2.3\nelixir {ELIXIR}-otp-25\n")
    variables = {
        "otp_version_file": ".tool-versions",
        "otp_elixir_url": elixir["url"],
        "otp_ca_path": elixir["ca_path"],
    }
    hosts = {name: {"ansible_connection": "local"} for name in "ab"}
    assert said(role(variables, hosts=hosts)).count(f"also names Elixir {ELIXIR}-otp-25") == 1
    played = role({**variables, "otp_elixir_from_version_file": True, "otp_link_dir": directory / "bin"})
    assert "also names" not in said(played) and (directory / "bin/mix").resolve() == home / "companions/bin/mix"


@pytest.mark.slow
@pytest.mark.measured
def test_an_elixir_that_was_built_for_the_major_before(modules, directory, elixir):  # noqa: F811
    modules("otp_build", version="26.0", src=full_source(directory, "26.0").path)
    older = {**elixir, "version": f"{ELIXIR}-otp-25", "otp_version": "26"}
    assert f"{ELIXIR}-otp-25" in modules.fails("otp_companion", **{**older, "version": ELIXIR})["msg"]
    installed = modules("otp_companion", **older)
    assert (installed["version"], installed["otp_major"]) == (ELIXIR, 26)
    assert not modules("otp_companion", **older)["changed"]
