"""Debian 12 and 13 over SSH, locked by a real compile and by `package`, and installed where there is no route."""

import contextlib
import json
import shutil

import pytest

from ..rollout.support import debian_hosts
from ..support import sh
from ..support.ansible import Playbooks, environment
from ..support.otp import real_source
from ..support.ssh import ssh_hosts
from ..support.systemd import systemd_hosts
from .conftest import BUNDLE, INSTALL, LOCK, entries


@contextlib.contextmanager
def controller_beside(hosts):
    """A network namespace with a cable to each host's bridge, and no other route. Yields the command's prefix."""
    name = f"{hosts[0].link}c"
    sh("ip", "netns", "add", name)
    try:
        for host in hosts:
            bridge, network = host.link.partition("x")[0], host.address.rpartition(".")[0]
            sh("ip", "link", "add", f"{bridge}c", "type", "veth", "peer", "name", bridge, "netns", name)
            sh("ip", "link", "set", f"{bridge}c", "master", bridge, "up")
            sh(
                "ip",
                "-n",
                name,
                "-batch",
                "-",
                input=f"address add {network}.2/24 dev {bridge}\nlink set {bridge} up\n",
            )
        assert "default" not in sh("ip", "-n", name, "route")
        yield ["ip", "netns", "exec", name]
    finally:
        sh("ip", "netns", "delete", name)


@pytest.mark.extended
def test_the_closed_network_has_the_locked_digests(play, directory):
    source = real_source()
    wanted = {"otp_version": source.version}
    places = {name: directory / name for name in ("12", "13", "inside")}
    for place in places.values():
        place.mkdir()
    with (
        ssh_hosts(directory, 1) as (compiler,),
        systemd_hosts(places["12"], 1, "bookworm") as (bookworm,),
        debian_hosts(places["13"], 1) as (trixie,),
    ):
        compiling = {"otp_home": directory / "compiler", "otp_methods": ["cache", "source"]}
        online = {"debian12": {**compiler.vars, **compiling}, "debian13": {**trixie.vars, "otp_methods": ["package"]}}
        online["debian12"].update(otp_source_file=source.path, otp_source_checksum=source.checksum)
        locking = {**wanted, "otp_lock_file": "otp.lock", "otp_audit_sources": ["shipped"]}
        play(LOCK, hosts=online, vars=locking)
        play(BUNDLE, hosts=online, vars={**locking, "otp_bundle": "inside/bundle"})
        locked = entries(directory / "otp.lock")
        assert [(entry["platform"][:9], entry["method"]) for entry in locked] == [
            ("debian 13", "package"),
            ("debian 12", "source"),
        ]

        inside = places["inside"]
        env = {"ANSIBLE_COLLECTIONS_PATH": inside / "collections", "PYTHONPATH": ""}
        tarball = next(inside.glob("bundle/erlmcp-beam-*.tar.gz"))
        sh("ansible-galaxy", "collection", "install", tarball, env=environment(inside, **env), input="")
        shutil.rmtree(directory / "controller")
        trixie.run("sh", "-c", ": > /etc/apt/sources.list; apt-get update")
        closed = {"debian13": trixie.vars, "debian12": {**bookworm.vars, "otp_source_checksum": source.checksum}}
        variables = {**wanted, "otp_bundle": "bundle", "otp_audit_json": "audit.json", "otp_audit_fail_on": "never"}
        with controller_beside([bookworm, trixie]) as prefix:
            offline = Playbooks(inside, prefix)
            offline(INSTALL, "-b", hosts=closed, vars=variables, env=env)
            offline("erlmcp.beam.audit", "-b", hosts=closed, vars={**variables, "otp_audit_max_age": "never"}, env=env)
    audited = json.loads((inside / "audit.json").read_text())["hosts"]
    active = [next(one for one in host["runtimes"] if one["root"].startswith("/opt/erlmcp/")) for host in audited]
    assert [one["digest"] for one in active] == [entry["digest"] for entry in locked]
    assert active[0]["revision"] == locked[0]["revision"] and active[0]["backported"]
