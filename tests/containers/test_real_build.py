"""Real OTP, compiled in a container."""

import pytest

from ..support.otp import erl, real_source, running_version


@pytest.mark.extended
def test_real_otp(engine, modules, home):
    source = real_source()
    where = {"build_image": "localhost/bookworm", "docker_host": engine.url}
    result = modules("otp_build", version=source.version, src=source.path, build_profile="server", **where)
    assert running_version(result["path"]) == source.version
    assert erl(result["path"], "erlang:system_info(emu_flavor)") == "jit"
    assert "side-by-side build stopped" not in (home / f"logs/build-{source.version}.log").read_text()
    assert engine.containers() == []
