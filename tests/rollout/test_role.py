"""The role and the playbook, on a small real Erlang service."""

import contextlib
import itertools
import re
from pathlib import Path

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host import crash, processes

from ..support import ROOT, processes_of, snapshot, until
from ..support.ansible import said
from .support import BAD, NEW, OLD, log, most_down, prebuilt, unused_fixed_port

ROLE = "erlmcp.beam.otp_rollout"


def steps(name, *purposes):
    return [f"{name} {purpose}" for purpose in purposes or ("check", "drain", "restart", "health", "resume")]


def after_the_probes(lines):
    """Before the first turn, each host that needs one runs its health command, in any order."""
    return list(itertools.dropwhile(lambda line: line.endswith("health"), lines))


def table(played):
    lines = played.output.rpartition("\nHOST ")[2].partition("\n\n")[0].splitlines()[1:]
    rows = [re.split(r"  +", re.sub(r" \(pid \d+\)", "", line)) for line in lines]
    return [row for row in rows if len(row) == 4]


@pytest.mark.slow
@pytest.mark.measured
@pytest.mark.compat
def test_one_host_at_a_time_and_then_nothing_to_do(cluster, directory):
    a, b = cluster.add("a", "b")
    before = snapshot(a.home)
    planned = cluster.roll(NEW, "--check")
    assert table(planned) == [[name, OLD, OLD, f"switch to {NEW} and restart"] for name in "ab"]
    assert snapshot(a.home) == before and log(directory) == []

    played = cluster.roll(NEW)
    lines = after_the_probes(log(directory))
    assert lines[:11] == steps("a") + steps("a", "health") + steps("b") and set(lines[11:]) == {"a health", "b health"}
    assert a.is_settled_on(NEW) and b.is_settled_on(NEW)
    assert table(played) == [[name, NEW, NEW, "upgraded"] for name in "ab"] and "a | upgraded" in played.output

    again = cluster.roll(NEW)
    assert again.count("changed") == 0 and log(directory) == []
    assert table(again) == [[name, NEW, NEW, "unchanged"] for name in "ab"]


@pytest.mark.slow
@pytest.mark.measured
def test_an_unhealthy_host_is_rolled_back_and_the_others_are_untouched(cluster, directory):
    a, b = cluster.add("a", "b")
    played = cluster.roll(BAD, fails=True, otp_rollout_timeout=5)
    lines = after_the_probes(log(directory))
    assert lines == steps("a", "check", "drain", "restart", "health", "restart", "health", "resume")
    assert a.is_settled_on(OLD) and b.starts() == [OLD] and b.active() == OLD
    assert f"OTP {BAD} failed on this host. The health command, control, ended with status 1." in played.output
    assert table(played) == [["a", OLD, OLD, "rolled back"], ["b", OLD, OLD, "not reached"]]


@pytest.mark.slow
def test_an_upgraded_service_that_died_with_the_run_is_started_first(cluster, directory, install):
    a, b = cluster.add("a", "b")
    b.stop()
    install(b.home, NEW, activate=True)
    played = cluster.roll(NEW)
    lines = log(directory)
    before_a = [
        line for line, _run in itertools.groupby(one for one in lines[: lines.index("a check")] if one[0] == "b")
    ]
    assert before_a == steps("b", "health", "restart", "health", "resume", "health")
    assert lines[lines.index("a check") :][:5] == steps("a")
    assert a.is_settled_on(NEW) and b.is_settled_on(NEW)
    assert table(played) == [["a", NEW, NEW, "upgraded"], ["b", NEW, NEW, "started"]]


@pytest.mark.slow
def test_a_host_that_cannot_install_stops_all_before_any_switch(cluster, directory):
    a, b = cluster.add("a", "b")
    (b.home / f"otp-{NEW}").mkdir()
    assert "The rollout stopped at b." in cluster.roll(NEW, fails=True).output
    assert after_the_probes(log(directory)) == [] and a.is_settled_on(OLD)


@pytest.mark.extended
@pytest.mark.measured
def test_an_interrupted_host_comes_first_even_from_outside_the_limit(cluster, directory):
    a, b = cluster.add("a", "b")
    (b.directory / "hold-restart").touch()
    killed = cluster.start(NEW, "--limit=b")
    until(lambda: "b restart" in log(directory), 120)
    service = {int((node.directory / "pid").read_text()) for node in (a, b)}

    def of_the_run():
        pids = {
            pid for pid in set(processes_of(directory)) - service if b"erl_child_setup" not in read_command_line(pid)
        }
        return [process for process in processes.everyone() if process.pid in pids]

    crash.kill_together(of_the_run)  # One at a time, the turn would replace those that die first.
    killed.communicate()
    (b.directory / "hold-restart").unlink()
    assert (b.active(), b.runs()) == (NEW, OLD)

    assert "b has not finished its turn" in cluster.roll(NEW, "--limit=a", fails=True).output and log(directory) == []
    cluster.roll(NEW)
    assert log(directory)[:10] == [*steps("b", "restart", "health", "resume"), "a health", "b health", *steps("a")]
    assert a.is_settled_on(NEW) and b.is_settled_on(NEW)


def read_command_line(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes()
    return b""


@pytest.mark.slow
def test_two_rollouts_in_opposite_orders_never_take_down_two_nodes(cluster, directory, play):
    a, b = cluster.add("a", "b")
    (a.directory / "hold-check").touch()  # The first has found it safe to take a down, and is about to.
    first = cluster.start(NEW)
    until(lambda: "a check" in log(directory), 120)
    (b.directory / "hold-restart").touch()
    backwards = [{"order": "reverse_inventory", "roles": ["erlmcp.beam.otp_rollout"]}]
    second = cluster.start(NEW, playbook=backwards)
    until((b.directory / "drained").exists, 120)
    (a.directory / "hold-check").unlink()
    assert "Another rollout has taken over" in play.result(first).output
    (b.directory / "hold-restart").unlink()
    assert play.result(second).code == 0
    assert most_down(log(directory)) == 1 and a.starts() == b.starts() == [OLD, NEW]


@pytest.mark.parametrize(
    "way",
    [
        pytest.param({"roles": [ROLE]}, id="static", marks=pytest.mark.extended),
        pytest.param({"tasks": [{"include_role": {"name": ROLE}}]}, id="dynamic", marks=pytest.mark.slow),
    ],
)
def test_the_batches_of_a_serial_play_go_down_together(cluster, directory, way):
    nodes = _canary, a, b, _c = cluster.add("canary", "a", "b", "c")
    (a.directory / "hold-restart").touch()
    run = cluster.start(NEW, playbook=[{"serial": 3, **way}])
    until(lambda: (a.directory / "drained").exists() and b.runs() == NEW, 120)
    (a.directory / "hold-restart").unlink()
    played = cluster.play.result(run)
    lines = log(directory)
    assert lines[-6:] == [*steps("c"), "c health"] and all(node.is_settled_on(NEW) for node in nodes), played.output
    assert after_the_probes(lines)[:5] == steps("canary")
    assert played.output.count("\nHOST ") == 1 and len(table(played)) == 4


@pytest.mark.slow
def test_a_peer_that_cannot_be_read_stops_the_rollout_unless_that_is_allowed(cluster, play, builds):
    (a,) = cluster.add("a")
    hosts = {"a": a.vars(), "dead": {"ansible_host": "127.0.0.1", "ansible_port": 9}}
    stopped = play.fails("erlmcp.beam.rollout", "--limit=a", hosts=hosts, vars=prebuilt(builds, NEW))
    assert "raise otp_rollout_max_unreachable" in stopped.output and a.starts() == [OLD]
    allowed = prebuilt(builds, NEW, otp_rollout_max_unreachable=1)
    played = play("erlmcp.beam.rollout", "--limit=a", hosts=hosts, vars=allowed)
    assert "Cannot tell whether dead is down" in played.output and a.is_settled_on(NEW)


@pytest.mark.slow
def test_a_service_that_dies_later_is_rolled_back_and_goes_to_no_more_hosts(cluster, directory):
    a, b, c = cluster.add("a", "b", "c")
    (b.directory / "hold-check").touch()
    run = cluster.start(NEW)
    until(lambda: "b check" in log(directory), 120)
    a.stop()
    (b.directory / "hold-check").unlink()
    played = cluster.play.result(run)
    assert played.code != 0 and "has died since it was found healthy" in played.output, played.output
    assert a.is_settled_on(OLD) and c.starts() == [OLD]
    assert table(played) == [
        ["a", OLD, OLD, "rolled back"],
        ["b", NEW, NEW, "upgraded"],
        ["c", OLD, OLD, "not reached"],
    ]


@pytest.mark.slow
def test_the_plain_role_neither_undoes_nor_bypasses_a_rollout(cluster, directory, modules):
    (a,) = cluster.add("a")

    def site(version, **more):
        return cluster.roll(version, playbook="erlmcp.beam.install", fails=True, **more).output

    (a.directory / "hold-health").touch()
    run = cluster.start(NEW)
    until(lambda: "a health" in log(directory), 120)
    assert "A rollout is under way on this host" in site(OLD, otp_allow_downgrade=True)
    (a.directory / "hold-health").unlink()
    assert cluster.play.result(run).code == 0 and a.is_settled_on(NEW)

    assert f"OTP {OLD} is older than {NEW}" in site(OLD)
    assert "Run the playbook erlmcp.beam.rollout with that version" in site(BAD)
    assert "otp_allow_downgrade" in cluster.roll(OLD, fails=True).output
    assert a.is_settled_on(NEW) and a.starts() == [OLD, NEW]
    modules("otp_switch", home=str(a.home), version="previous")
    assert a.active() == OLD


def test_a_rollout_has_no_default_version(play, home):
    assert "A rollout needs a version" in play.fails("erlmcp.beam.rollout", "--check", vars={"otp_home": home}).output


@pytest.mark.slow
def test_the_old_example_restarts_a_service_that_a_killed_run_left_behind(cluster):
    (a,) = cluster.add("a")
    cluster.install(a.home, NEW, activate=True)
    commands = {"restart_command": a.commands()["restart"], "health_command": a.commands()["health"]}
    cluster.roll(NEW, playbook=ROOT / "docs/examples/rolling-upgrade.yml", **commands)
    assert a.is_settled_on(NEW)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"otp_rollout_heath": ["true"]}, "Did you mean otp_rollout_health?"),
        pytest.param({"otp_activate": True}, "would switch all hosts at once", marks=pytest.mark.slow),
        pytest.param({"otp_rollout_drain": "a && b"}, "no shell runs a command", marks=pytest.mark.slow),
    ],
)
def test_bad_input_is_refused_before_the_install(play, home, builds, variables, words):
    assert words in play.fails("erlmcp.beam.rollout", vars=prebuilt(builds, NEW, otp_home=home, **variables)).output
    assert not home.exists()


@pytest.mark.slow
def test_the_rolling_upgrade_example_rolls_back_and_stops(cluster, play, builds):
    a, b, c = cluster.add("a", "b", "c")
    hosts = {}
    for name, node in cluster.nodes.items():
        hosts[name] = {"ansible_connection": "local", "otp_home": node.home, "control": node.control}
    is_well = "test {{ inventory_hostname }} != b || readlink {{ otp_home }}/current | grep -q /" + OLD
    commands = {"restart_command": ["{{ control }}", "restart"], "health_command": ["sh", "-c", is_well]}
    variables = prebuilt(builds, NEW, **commands, health_retries=0)
    played = play.fails(ROOT / "docs/examples/rolling-upgrade.yml", hosts=hosts, vars=variables)
    assert [node.starts() for node in (a, b, c)] == [[OLD, NEW], [OLD, NEW, OLD], [OLD]], played.output


@pytest.mark.extended
def test_with_no_health_command_a_port_that_closes_later_is_rolled_back(cluster, directory):
    a, b = cluster.add("a", "b")
    a.listen_until_closed(port := unused_fixed_port())
    (b.directory / "hold-check").touch()
    run = cluster.start(NEW, otp_rollout_health=[])
    until(lambda: "b check" in log(directory), 120)
    (a.directory / "close").touch()
    until(lambda: not (a.directory / "close").exists())
    (b.directory / "hold-check").unlink()
    played = cluster.play.result(run)
    assert played.code != 0 and f"but now it no longer listens on port {port}" in played.output, played.output
    assert a.is_settled_on(OLD)


@pytest.mark.slow
def test_a_host_that_runs_the_version_and_has_another_active_is_only_switched(cluster, install, modules):
    a, b = cluster.add("a", "b")
    install(a.home, NEW, activate=True)
    a.start()
    modules("otp_switch", home=str(a.home), version="previous")
    cluster.roll(NEW)
    assert a.is_settled_on(NEW) and b.is_settled_on(NEW) and a.starts() == [OLD, NEW]


@pytest.mark.slow
def test_under_ignore_errors_a_failed_install_takes_no_host_down(cluster):
    (a,) = cluster.add("a")
    played = cluster.roll("25.9", playbook=[{"ignore_errors": True, "roles": [ROLE]}])
    assert "The install has failed, so the rollout stops here" in played.output and a.starts() == [OLD]


@pytest.mark.slow
def test_a_pause_proves_health_and_a_way_back_is_called_that_and_old_trees_are_pruned(cluster, directory, install):
    a, b = cluster.add("a", "b")
    install(b.home, BAD)
    run = cluster.start(NEW, otp_rollout_pause=60)
    until(
        lambda: (
            a.starts() == [OLD, NEW] and a.is_settled_on(NEW) and (directory / "log").read_text().endswith("a health\n")
        )
    )
    until(lambda: (directory / "log").read_text().partition("a resume")[2].count("a health") > 1)
    (a.directory / "fail-health").touch()
    until(lambda: a.starts() == [OLD, NEW, OLD])
    (a.directory / "fail-health").unlink()
    assert "did not stay healthy" in cluster.play.result(run).output and a.is_settled_on(OLD) and b.starts() == [OLD]

    cluster.roll(NEW, "--limit=b")
    played = cluster.roll(OLD, otp_allow_downgrade=True, otp_keep=0)
    assert [row[3] for row in table(played)] == ["unchanged", "rolled back as asked"]
    assert sorted(path.name for path in b.home.glob("otp-*")) == [f"otp-{OLD}", f"otp-{NEW}"]


@pytest.mark.slow
def test_a_dead_member_goes_first_and_holds_the_others_back_if_it_stays_dead(cluster, directory):
    a, b = cluster.add("a", "b")
    b.stop()
    (b.directory / "fail-restart").touch()
    played = cluster.roll(NEW, fails=True, otp_rollout_timeout=2)
    assert after_the_probes(log(directory)) == ["b restart"] and a.starts() == [OLD]
    assert "The rollout stopped at b." in played.output


@pytest.mark.slow
def test_a_dead_member_outside_the_limit_holds_the_others_back(cluster):
    a, b = cluster.add("a", "b")
    cluster.roll(NEW, "--limit=b")
    b.stop()
    assert "b is down, so no other member may go down" in said(cluster.roll(NEW, "--limit=a", fails=True))
    assert a.starts() == [OLD]


@pytest.mark.slow
def test_the_only_host_is_watched_too(cluster, directory, node):
    run = cluster.start(NEW, otp_rollout_pause=60, env={"PYTHONUNBUFFERED": "1"})
    assert any("watching it for 60 s" in line for line in run.stdout)
    node.stop()
    assert "has died since it was found healthy" in said(cluster.play.result(run)) and node.is_settled_on(OLD)


@pytest.mark.slow
@pytest.mark.parametrize(
    "way",
    [
        pytest.param({"roles": [{"role": ROLE, "when": "inventory_hostname != 'db'"}]}, id="static"),
        pytest.param({"tasks": [{"include_role": {"name": ROLE}, "when": "inventory_hostname != 'db'"}]}, id="dynamic"),
        pytest.param(
            {"pre_tasks": [{"meta": "end_host", "when": "inventory_hostname == 'db'"}], "roles": [ROLE]}, id="ended"
        ),
    ],
)
def test_a_host_that_the_play_keeps_out_of_the_role_holds_nobody_back(node, play, builds, directory, way):
    hosts = {"db": {"ansible_connection": "local", "otp_home": directory / "db"}, "mq": node.vars()}
    played = play([way], hosts=hosts, vars=prebuilt(builds, NEW))
    assert node.is_settled_on(NEW) and table(played) == [["mq", NEW, NEW, "upgraded"]], played.output


@pytest.mark.slow
@pytest.mark.parametrize("allowed", [0, 1])
def test_a_host_that_is_lost_before_the_role_counts_as_unreachable(node, play, builds, allowed):
    hosts = {"off": {"ansible_host": "127.0.0.1", "ansible_port": 9}, "mq": node.vars()}
    variables = prebuilt(builds, NEW, otp_rollout_max_unreachable=allowed)
    played = play.fails([{"pre_tasks": [{"ping": None}], "roles": [ROLE]}], hosts=hosts, vars=variables)
    assert node.is_settled_on(NEW if allowed else OLD), played.output
    assert ("raise otp_rollout_max_unreachable" in said(played)) == (not allowed)
