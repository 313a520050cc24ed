"""The disposable systemd hosts that other tests build on."""

import pytest

from .support import sh
from .support.systemd import systemd_hosts


@pytest.mark.slow
@pytest.mark.parametrize("suite", ["bookworm", pytest.param("trixie", marks=pytest.mark.extended)])
def test_hosts_run_units_and_reach_only_each_other(directory, play, suite):
    with systemd_hosts(directory, 2, suite) as (one, two):
        start = {"ansible.builtin.command": "systemd-run --unit=idle sleep 600", "become": True}
        play([{"tasks": [start]}], hosts={one.name: one.vars})
        assert one.run("systemctl", "is-active", "idle") == "active\n"
        assert "idle" not in two.run("systemctl", "list-units")
        assert suite in one.run("cat", "/etc/os-release")
        greeting = "import socket; print(socket.create_connection(('host2', 22)).recv(7).decode())"
        assert one.run("python3", "-c", greeting) == "SSH-2.0\n"
        assert "default" not in one.run("ip", "route")
    assert one.link not in sh("ip", "netns") + sh("ip", "link")
