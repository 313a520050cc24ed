"""Real SSH hosts. None of them has a route to anywhere but the controller."""

import os
import pwd
import time

import pytest

from ..support import need
from ..support.ssh import ssh_hosts


@pytest.fixture
def hosts(request, fleet, directory):
    with ssh_hosts(directory, getattr(request, "param", 3)) as made:
        for host in made:
            fleet.add(host.name, **host.vars)
        yield {host.name: host for host in made}


@pytest.mark.extended
@pytest.mark.parametrize("hosts", [11], indirect=True)
def test_ten_hosts_cost_one_build_and_an_eleventh_none(fleet, hosts):
    fleet.run("--limit=!host11")
    assert len(fleet.builders()) == 1
    played = fleet.run(cache="an-empty-controller")
    assert len(fleet.builders()) == 1 and fleet.versions() == {"25.2.3"}
    assert played.count("changed") == played.count("changed", "host11") > 0


@pytest.mark.slow
def test_the_others_converge_when_the_builder_dies(fleet, hosts):
    fleet.gate.opening.unlink()
    run = fleet.start(variables={"otp_reconnect_timeout": 3})
    fleet.gate.reached()
    (lost,) = fleet.builders()
    hosts[lost].kill_all()
    fleet.gate.open()
    played = fleet.play.result(run)
    assert (played.count("unreachable", lost), played.count("unreachable"), played.count("failed")) == (1, 1, 0)
    assert len(fleet.builders()) == 2 and fleet.versions(*set(hosts) - {lost}) == {"25.2.3"}


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [1], indirect=True)
def test_a_host_that_is_lost_in_its_build_stays_in_a_play_that_will_rescue_it(fleet, hosts):
    fleet.gate.opening.unlink()
    include = {"include_role": {"name": "erlmcp.beam.otp"}, "vars": {"__otp_rescued": True}}
    tasks = [{"block": [include], "rescue": [{"debug": {"msg": "cause={{ otp_result.error }}"}}]}]
    run = fleet.start(variables={"otp_reconnect_timeout": 3}, roles=[], tasks=tasks)
    fleet.gate.reached()
    (lost,) = hosts.values()
    lost.kill_all()
    played = fleet.play.result(run)
    assert (played.code, played.count("unreachable")) == (0, 0), played.output
    assert "cause=unreachable" in played.output and played.output.count("connection lost, reconnecting") == 1


@pytest.mark.extended
def test_a_link_that_is_cut_for_twenty_seconds_costs_nothing(fleet, hosts, directory):
    fleet.gate.opening.unlink()
    run = fleet.start()
    fleet.gate.reached()
    (builder,) = fleet.builders()
    hosts[builder].set_link("down")
    time.sleep(20)
    hosts[builder].set_link("up")
    fleet.gate.open()
    played = fleet.play.result(run)
    assert (played.code, played.count("rescued")) == (0, 0), played.output
    assert "connection lost, reconnecting" in played.output
    assert fleet.builders() == [builder] and fleet.versions() == {"25.2.3"}


@pytest.mark.extended
@pytest.mark.parametrize("hosts", [2], indirect=True)
def test_become_an_ordinary_user_with_no_pipelining(fleet, hosts, directory):
    need("sudo")
    nobody = pwd.getpwnam("nobody")
    for name in hosts:
        (directory / name).mkdir(0o700)
        os.chown(directory / name, nobody.pw_uid, nobody.pw_gid)
    variables = {"otp_source_url": None, "otp_source_file": fleet.source.path, "ansible_pipelining": False}
    fleet.run(become=True, become_user="nobody", variables=variables)
    assert len(fleet.builders()) == 1 and fleet.versions() == {"25.2.3"}
    assert {(directory / name / "current/bin").stat().st_uid for name in hosts} == {nobody.pw_uid}
