"""A host's turn reaches its end by itself, and only the service's own VMs count in it."""

import json
import os
import signal
import socket

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes

from ..support import sh, until
from ..support.ansible import said, warnings_of
from .support import BAD, NEW, OLD, kill_controller, log, publish, reboot_at, unused_fixed_port

pytestmark = pytest.mark.usefixtures("leave_no_process")
ROLE = "erlmcp.beam.otp_rollout"


def held_in(purpose, node, run):
    """Start a run, and return it once the node's command for that purpose is waiting to be let go."""
    (node.directory / f"hold-{purpose}").touch()
    started = run()
    until(lambda: f"a {purpose}" in log(node.directory.parent), 120)
    return started


def turn_of(node):
    """The pid of the process that supervises the node's turn."""
    return json.loads((node.home / "run/rollout-turn/status").read_text())["supervisor"][0]


@pytest.mark.parametrize(
    ("version", "how", "starts"),
    [(NEW, signal.SIGKILL, [OLD, NEW]), pytest.param(BAD, signal.SIGTERM, [OLD, BAD, OLD], marks=pytest.mark.slow)],
)
def test_a_turn_ends_by_itself_when_the_controller_dies_in_the_drain(cluster, node, version, how, starts):
    kill_controller(held_in("drain", node, lambda: cluster.start(version, otp_rollout_timeout=5)), how)
    (node.directory / "hold-drain").unlink()
    until(lambda: node.starts() == starts and node.is_settled_on(starts[-1]), 40)


@pytest.mark.slow
def test_a_rerun_attaches_to_the_turn_and_reports_its_rollback(cluster, node):
    kill_controller(held_in("restart", node, lambda: cluster.start(BAD, otp_rollout_timeout=6)))
    rerun = cluster.start(BAD, otp_rollout_timeout=6, env={"PYTHONUNBUFFERED": "1"})
    assert any("finishing the turn that an earlier run began" in line for line in rerun.stdout)
    (node.directory / "hold-restart").unlink()
    played = cluster.play.result(rerun)
    assert played.code and f"OTP {BAD} failed on this host" in said(played), played.output
    assert node.starts() == [OLD, BAD, OLD] and node.is_settled_on(OLD)


@pytest.mark.slow
def test_an_interrupted_turn_is_finished_before_an_older_pin_is_refused(cluster, node, roll, directory):
    assert roll(NEW, _env=reboot_at("service:restart", directory))["failed"]
    node.stop()
    assert "older than" in cluster.roll(OLD, fails=True).output and node.is_settled_on(NEW)


@pytest.mark.parametrize("depth", [1, 2], ids=["worker", "helper"])
def test_a_turn_outlives_sigterm_and_the_death_of_one_of_its_processes(node, roll, in_background, depth):
    turn = held_in("health", node, lambda: in_background(roll, NEW))
    victim = processes.descendants(turn_of(node))[depth - 1]  # Each has one child, down to the health command.
    os.kill(turn_of(node), signal.SIGTERM)
    os.kill(victim.pid, signal.SIGKILL)
    (node.directory / "hold-health").unlink()
    assert turn.result()["outcome"] == "upgraded" and node.is_settled_on(NEW) and node.starts() == [OLD, NEW]


def test_a_turn_does_not_begin_long_after_its_run_has_gone(node, roll, directory):
    (node.directory / "hold-check").touch()
    started = roll(NEW, wait=0, turn="one")
    until(lambda: "a check" in log(directory))
    polled = node.home / "run/rollout-turn/polled"
    boot, seconds = json.loads(polled.read_text())["at"]
    polled.write_text(json.dumps({"at": [boot, seconds - 61]}))
    (node.directory / "hold-check").unlink()
    until(lambda: not processes.find(turn_of(node)))
    assert started["running"] and roll(NEW, turn="one")["error"] == "aborted"
    assert log(directory) == [] and node.is_settled_on(OLD)


@pytest.mark.slow
def test_a_newer_run_with_nothing_to_do_stops_the_turn_that_a_stopped_run_left_waiting(cluster, node):
    kill_controller(held_in("check", node, lambda: cluster.start(NEW)))
    assert cluster.roll(OLD).count("changed") == 0
    (node.directory / "hold-check").unlink()
    until(lambda: not processes.find(turn_of(node)))
    assert node.starts() == [OLD] and node.is_settled_on(OLD)


def test_a_run_without_the_turns_resume_command_does_not_call_it_finished(node, roll, directory):
    assert roll(NEW, _env=reboot_at("service:restart", directory))["failed"]
    without = roll(NEW, "finish", commands={**node.commands(), "resume": []})
    assert (without["error"], without["host"]["interrupted"], node.runs()) == ("half_done", "switching", NEW)
    assert roll(NEW, "finish")["outcome"] == "upgraded" and node.is_settled_on(NEW)


def test_a_request_whose_answer_was_lost_is_not_carried_out_twice(node, roll):
    (node.directory / "fail-drain").touch()
    assert roll(NEW, turn="one")["error"] == "rolled_back"
    (node.directory / "fail-drain").unlink()
    assert roll(NEW, turn="one")["error"] == "rolled_back" and roll(NEW, turn="two")["outcome"] == "upgraded"


@pytest.fixture
def session_vm(node, modules):
    """A session holds OLD, and its tool runs a VM."""
    home, up = str(node.home), node.directory / "session-is-up"
    modules("session_backend", home=home, id="job", otp_version=OLD)
    erl = ["erl", "+S", "1", "+sbwt", "none", "-noinput", "-eval", f'file:write_file("{up}", "")']
    modules("session_tool", home=home, session="job", name="vm", argv=erl)
    until(up.exists)
    yield
    modules("session_backend", home=home, id="job", state="absent")


@pytest.mark.slow
def test_a_sessions_vm_does_not_pass_for_a_service_that_is_down(cluster, node, session_vm):
    never_starts = ["sh", "-c", f"kill -9 $(cat {node.directory}/pid) || true"]
    played = cluster.roll(
        NEW, fails=True, otp_rollout_restart=never_starts, otp_rollout_health=[], otp_rollout_timeout=2
    )
    assert "The rollback failed too" in played.output and "It is back on OTP" not in played.output


@pytest.mark.slow
def test_a_service_on_a_version_that_a_session_holds_is_still_the_service(cluster, node, session_vm, modules):
    cluster.roll(NEW)
    assert node.is_settled_on(NEW) and node.starts() == [OLD, NEW]
    modules("otp_switch", home=str(node.home), version=OLD)
    node.start()
    assert "Rollouts manage" in cluster.roll(NEW, playbook="erlmcp.beam.install", fails=True).output
    modules("otp_switch", home=str(node.home), version=NEW)
    vms = [vm for vm in modules("otp_info", home=str(node.home))["vms"] if vm["ours"]]
    assert {(vm["session"], vm["restart_needed"]) for vm in vms} == {("job", False), (None, True)}


@pytest.mark.slow
def test_epmd_is_replaced_with_its_settings_unless_another_node_is_registered(node, roll, modules, monkeypatch):
    def epmds():
        return [(one["version"], one["pid"]) for one in modules("otp_info", home=str(node.home))["epmd"] if one["ours"]]

    port = str(unused_fixed_port())
    monkeypatch.setenv("ERL_EPMD_PORT", port)
    monkeypatch.setenv("ERL_FLAGS", "-sname service@localhost -start_epmd false -setcookie test")
    sh(node.home / "current/bin/epmd", "-daemon", "-address", "127.0.0.1", cwd=node.directory)
    node.start()
    assert not warnings_of(roll(NEW))
    ((version, pid),) = epmds()
    assert version == NEW and "name service" in sh(node.home / "current/bin/epmd", "-names")
    assert {line.split()[3] for line in sh("ss", "-Hltn", f"sport = :{port}").splitlines()} <= {
        f"127.0.0.1:{port}",
        f"[::1]:{port}",
    }

    name = b"other"  # An ALIVE2_REQ of the distribution protocol registers it for as long as the socket is open.
    request = b"x\0\x09M\0\0\6\0\5" + len(name).to_bytes(2, "big") + name + b"\0\0"
    with socket.create_connection(("127.0.0.1", int(port))) as other:
        other.sendall(len(request).to_bytes(2, "big") + request)
        assert other.recv(2)[1] == 0
        assert f"epmd stays on OTP {NEW}" in warnings_of(roll(OLD, allow_downgrade=True))
    assert epmds() == [(NEW, pid)]
    os.kill(pid, signal.SIGKILL)


@pytest.mark.slow
def test_the_plan_names_a_known_change_of_behaviour(cluster, directory):
    (node,) = cluster.add("a")
    publish(directory / "later", "25.3.2.16")
    planned = cluster.roll("25.3.2.16", "--check", otp_prebuilt_url=(directory / "later").as_uri())
    (line,) = [line for line in planned.output.splitlines() if "behaves differently" in line]
    assert line.startswith(f"OTP 25.3.2.16 behaves differently from {OLD}") and line.endswith("/otp-25.3.2.16")
    assert node.starts() == [OLD]


@pytest.mark.slow
def test_the_play_shows_the_phase_of_a_turn_that_takes_long(cluster, node):
    run = held_in("drain", node, lambda: cluster.start(NEW, env={"PYTHONUNBUFFERED": "1"}))
    assert any(f"{NEW} is draining the service" in line for line in run.stdout)
    (node.directory / "hold-drain").unlink()
    assert cluster.play.result(run).code == 0 and node.is_settled_on(NEW)
