"""The provided deb's epmd units, and which units the audit names, under real systemd."""

import json
import shutil

import pytest

from ..support import until
from ..support.otp import runtime
from ..support.systemd import systemd_hosts
from .support import NEW, OLD, prebuilt, publish

VM = ["/usr/bin/erl", "+S", "1", "+sbwt", "none", "-noinput", "-sname"]


@pytest.mark.slow
def test_the_units_start_when_asked_with_any_epmd(play, directory):
    builds, plain = directory / "builds", directory / "plain"
    builds.mkdir()
    shutil.copytree(runtime(), plain, symlinks=True)
    (epmd,) = plain.glob("erts-*/bin/epmd")  # Made to look like one that was built without --enable-systemd.
    epmd.write_bytes(epmd.read_bytes().replace(b"sockets from systemd", b"x" * 20))
    publish(builds, OLD, plain)
    publish(builds, NEW)
    with systemd_hosts(directory, 1, "trixie", volumes=[builds]) as (host,):
        hosts = {host.name: host.vars}
        for version, command in ((OLD, "/usr/bin/epmd"), (NEW, "/usr/bin/epmd -systemd")):
            play("erlmcp.beam.install", "-b", hosts=hosts, vars=prebuilt(builds, version, otp_provide_packages=True))
            assert ":4369" not in host.run("ss", "-ltn")
            assert (
                host.run("sh", "-c", "systemctl is-enabled epmd.socket epmd.service; true").split() == ["disabled"] * 2
            )
            needs = ["-p", "Requires=epmd.socket", "-p", "After=epmd.socket", "-p", "User=deploy"]
            host.run("systemd-run", "--unit=chat", *needs, *VM, "chat", "-start_epmd", "false")
            until(lambda: "name chat" in host.run("sh", "-c", "epmd -names; true"))
            assert host.run("ps", "-o", "user=,args=", "-C", "epmd").split() == ["daemon", *command.split()]
            if version == OLD:
                host.run("systemctl", "stop", "epmd.socket", "epmd.service", "chat")

        supervisor = ["python3", "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
        host.run("systemd-run", "--unit=supervisor", "-p", "User=deploy", *supervisor, *VM, "shop")
        until(lambda: "name shop" in host.run("epmd", "-names"))
        play("erlmcp.beam.status", "-b", hosts=hosts, vars={"otp_status_json": directory / "status.json"})
    (row,) = json.loads((directory / "status.json").read_text())
    assert [(vm["node"], vm["unit"], vm["version"]) for vm in row["vms"]] == [
        ("chat", "chat.service", NEW),
        ("shop", None, NEW),
    ]
