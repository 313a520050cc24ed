"""`patch` on units that no variable names, under real systemd."""

import pytest

from ..rollout.support import NEW, OLD, prebuilt
from ..support import until
from ..support.systemd import systemd_hosts
from .conftest import PATCH, advisory, last_table

UNIT = "[Service]\nEnvironment=HOME=/root\nExecStart=/srv/otp/current/bin/erl +S 1 +sbwt none -noinput\n"


@pytest.mark.slow
def test_in_a_fleets_first_patch_the_dead_member_goes_first(play, builds, directory):
    with systemd_hosts(directory, 2, "trixie", volumes=[builds]) as (live, dead):
        hosts = {host.name: {**host.vars, "otp_home": "/srv/otp"} for host in (live, dead)}
        play("erlmcp.beam.install", "-b", hosts=hosts, vars=prebuilt(builds, OLD))
        for host in (live, dead):
            host.run("tee", "/etc/systemd/system/chat.service", input=UNIT)
            host.run("systemctl", "start", "chat")
        dead.run("systemctl", "kill", "--signal=KILL", "chat")
        until(lambda: dead.run("sh", "-c", "systemctl is-active chat; true").strip() == "failed")
        played = play(PATCH, "-b", hosts=hosts, vars={**prebuilt(builds, "25.x"), **advisory(directory)})
        assert f"The 2 waves: {dead.name}; then {live.name}." in played.output, played.output
        assert last_table(played) == {name: [OLD, NEW, "rolled out"] for name in hosts}
