"""Events of the role, and the guide's playbook: a rollout that tells a webhook."""

import json
import re

import pytest

from ..rollout.conftest import builds, cluster, install  # noqa: F401  # pylint: disable=unused-import
from ..rollout.support import NEW, OLD
from ..support import ROOT, until
from ..support.https import answer
from ..support.machine import kill_all
from ..support.otp import stub_source
from .support import register

PLAYBOOK = ROOT / "docs/examples/upgrade-and-restart.yml"


@pytest.mark.slow
@pytest.mark.measured
def test_the_role_announces_its_steps_and_fails_once_for_a_dead_delivery(modules, play, home, directory, inbox):
    inbox.register(home, '[ "$ERLMCP_EVENT" != otp.activated ] || { echo no such unit; exit 1; }', wait=True)
    variables = stub_source(directory).vars(otp_home=home)
    assert "no such unit" in play.fails("erlmcp.beam.install", vars=variables).output
    assert (home / "current/bin/erl").exists()
    steps = ["download.started", "download.completed", "build.started", "build.phase", "build.completed"]
    names = [name for name in dict.fromkeys(inbox.names()) if name != "download.progress"]  # It depends on timing.
    assert names == [*steps, "verify.passed", "otp.installed"]
    documented = dict(re.findall(r"^\| `(\S+)` \|.*\|(.*)\|$", (ROOT / "docs/reference/events.md").read_text(), re.M))
    for event in [*inbox.events(), modules("notification_info")["dead"][0]["event"]]:
        assert set(event["data"]) == set(re.findall(r"`(\w+)`", documented[event["name"]])), event
    assert play("erlmcp.beam.install", vars=variables).count("changed") == 0


@pytest.mark.slow
def test_a_dead_delivery_stops_a_serial_play_before_the_next_host(play, directory):
    hosts = {name: {"ansible_connection": "local", "otp_home": directory / name} for name in ("one", "two")}
    for name in hosts:
        register(directory / name, "record", events=["otp.activated"], argv=["false"], wait=True)
    rolling = [{"serial": 1, "roles": ["erlmcp.beam.otp"]}]
    assert "handler record" in play.fails(rolling, hosts=hosts, vars=stub_source(directory).vars()).output
    assert (directory / "one/current").exists() and not (directory / "two/current").exists()


@pytest.mark.slow
@pytest.mark.compat
def test_a_playbook_killed_just_after_the_switch_loses_no_event(play, home, directory, inbox):
    play("erlmcp.beam.install", vars=stub_source(directory, "25.1").vars(otp_home=home))
    inbox.register(home, events=["otp.activated"], wait=True)
    variables = stub_source(directory, "25.2.3").vars(otp_home=home)

    # At this point the module stands still, as it does for the crash test's orchestrator.
    pause = {"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": "current:done", "_FIRST_FAULT": "kill"}
    killed = play.start("erlmcp.beam.install", vars=variables, env=pause)
    until(lambda: "25.2.3" in str((home / "current").readlink()), 300)
    killed.kill()
    until(lambda: kill_all(directory))
    killed.communicate()
    assert inbox.events() == []

    assert play("erlmcp.beam.install", "--check", vars=variables).count("changed") == 1 and not inbox.events()
    assert play("erlmcp.beam.install", vars=variables).count("changed") == 1
    (event,) = inbox.events()
    assert (event["data"]["previous"], event["data"]["version"]) == ("25.1", "25.2.3")
    assert play("erlmcp.beam.install", vars=variables).count("changed") == 0


@pytest.mark.slow
def test_the_guides_rollout_restarts_the_service_and_tells_the_webhook(cluster, https):  # noqa: F811
    https.routes["/"] = answer(204)
    (node,) = cluster.add("one")
    cluster.roll(NEW, playbook=PLAYBOOK, webhook=f"{https.url}/", otp_ca_path=https.ca)
    until(lambda: len(https.requests) == 2)
    events = [json.loads(request.body) for request in https.requests]
    assert [(each["name"], each["data"]["previous"], each["data"]["version"]) for each in events] == [
        ("rollout.started", OLD, NEW),
        ("rollout.completed", OLD, NEW),
    ]
    assert node.is_settled_on(NEW)
