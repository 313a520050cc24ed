"""One host's decisions, through the module alone."""

import json
import os
import pwd

import pytest

from ..audit.conftest import make_release
from ..events.support import Inbox
from ..support import need, sh, until
from ..support.machine import script
from .support import BAD, NEW, OLD, log, reboot_at


def test_a_failed_check_touches_nothing_and_a_failed_drain_restarts_nothing(node, roll, directory):
    (node.directory / "fail-check").touch()
    assert roll(NEW, timeout=1)["error"] == "unsafe" and log(directory) == ["a check"]
    (node.directory / "fail-check").rename(node.directory / "fail-drain")
    result = roll(NEW)
    assert result["error"] == "rolled_back"
    assert f"OTP {NEW} was not tried on this host. The drain command, control, ended with status 3." in result["msg"]
    assert node.is_settled_on(OLD) and node.starts() == [OLD]


@pytest.mark.slow
@pytest.mark.measured
def test_a_failed_rollback_stays_on_record_and_each_turn_is_announced(node, roll, directory):
    inbox = Inbox(directory, "inbox")
    inbox.register(node.home, events=["rollout.*"])
    (node.directory / "fail-health").touch()
    failed = roll(NEW, timeout=3)
    assert (failed["error"], failed["host"]["interrupted"], node.runs()) == ("rollback_failed", "rolling_back", OLD)
    (node.directory / "fail-health").unlink()
    assert roll(NEW)["error"] == "rolled_back" and node.is_settled_on(OLD) and node.starts() == [OLD, NEW, OLD]
    assert roll(NEW)["outcome"] == "upgraded"
    until(lambda: "rollout.completed" in inbox.names())
    turns = ("started", "failed", "rolled_back", "started", "completed")
    assert inbox.names() == [f"rollout.{turn}" for turn in turns]


@pytest.mark.slow
def test_the_way_back_is_to_what_ran_and_not_to_the_link(node, roll, install):
    install(node.home, NEW, activate=True)
    assert roll(BAD, timeout=4)["error"] == "rolled_back" and node.is_settled_on(OLD)


def test_a_restart_that_leaves_the_old_vm_is_a_failure(node, roll):
    result = roll(NEW, timeout=2, commands={"restart": ["true", "secret-cookie"]})
    assert result["error"] == "rolled_back" and "The restart must stop it" in result["msg"]
    assert node.is_settled_on(OLD) and "secret-cookie" not in json.dumps(result)
    assert "nothing says how to restart" in roll(NEW, "plan", commands={})["msg"]


def test_an_incompatible_elixir_is_refused_unless_allowed(node, roll, modules):
    seal = node.home / "companions/elixir-otp-25/.erlmcp/install.json"
    seal.parent.mkdir(parents=True)
    seal.write_text('{"format": 1, "version": "1.19.2"}')
    said = f"Elixir 1.19.2 supports OTP 26.0 to 28.x, and not {NEW}."
    node.stop()
    modules("otp_attempt", home=str(node.home), version=OLD, state="absent")  # A patch of a running major only warns.
    refused = roll(NEW, "plan")
    assert refused["error"] == "incompatible" and said in refused["msg"]
    assert said in str(roll(NEW, "plan", allow_incompatible=True)["warnings"])
    assert said in modules.fails("otp_attempt", home=str(node.home), version=NEW)["msg"] and not node.active()


@pytest.mark.slow
@pytest.mark.measured
def test_root_runs_nothing_that_the_homes_owner_can_write(node, roll, directory):
    need("setpriv", root=True)
    assert roll(NEW, "plan")["need"] == "restart"
    node.stop()
    (directory / "log").touch()
    sh("chown", "-R", "nobody", node.directory, directory / "log")
    assert roll(NEW)["outcome"] == "upgraded"
    pid = (node.directory / "pid").read_text().strip()
    owners = {os.stat(path).st_uid for path in (f"/proc/{pid}", node.home / "run/rollout.lock")}
    assert owners == {pwd.getpwnam("nobody").pw_uid}
    as_in_a_container = ["setpriv", "--bounding-set=-sys_ptrace"]
    assert roll(NEW, "inspect", _prefix=as_in_a_container)["host"]["running"] == [f"{NEW} (pid {pid})"]


def test_a_release_with_its_own_erts_is_refused_or_named(node, roll, directory, start_vm):
    node.stop()
    erl = make_release(directory / "shop")
    start_vm(erl)
    refused = roll(NEW, "inspect", commands={"restart": [str(erl), "restart"]})
    assert refused["error"] == "unsupported" and "bundled ERTS" in refused["msg"]
    assert f"{directory}/shop bundles its own ERTS" in str(roll(NEW, "inspect")["warnings"])


def test_a_unit_needs_systemd_and_must_exist(roll, directory):
    need("unshare", root=True)
    script(directory / "bin/systemctl", 'case "$*" in *broker) echo LoadState=loaded;; esac; echo Id=broker.service')

    def plan(unit, setup):
        isolated = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs none /run; {setup}; exec "$@"', "sh"]
        return roll(NEW, "plan", service=unit, _prefix=isolated, _env={"PATH": f"{directory}/bin:/usr/bin"})

    assert "systemd does not run" in plan("broker", "true")["msg"]
    assert "has no service brokre" in plan("brokre", "mkdir -p /run/systemd/system")["msg"]


def test_a_commands_words_and_output_are_private(node, roll):
    drain = ["RELEASE_COOKIE=first-secret", "sh", "-c", "echo second-secret $RELEASE_COOKIE; exit 1"]
    result = roll(NEW, commands={**node.commands(), "drain": drain})
    assert result["error"] == "rolled_back" and "-secret" not in json.dumps(result)
    private = node.home / "logs/rollout.log"
    assert str(private) in result["msg"] and private.stat().st_mode & 0o777 == 0o600
    assert "second-secret first-secret" in private.read_text()
    assert "-secret" not in json.dumps(roll(NEW, "inspect", commands={"drain": ["COOKIE=third-secret", "absent"]}))


def test_a_timeout_also_ends_what_a_command_has_detached(node, roll, directory):
    drain = ["sh", "-c", f"setsid sh -c 'echo $$ > {directory}/child; exec sleep 60' & sleep 60"]
    assert "did not end in 1 s" in roll(NEW, timeout=1, commands={"drain": drain, "restart": ["true"]})["msg"]
    assert not os.path.exists(f"/proc/{(directory / 'child').read_text().strip()}/cwd")


def test_a_host_that_a_killed_run_has_drained_is_resumed_before_it_is_checked(node, roll, directory):
    check = ["test", "!", "-e", str(node.directory / "drained")]  # As RabbitMQ's, which needs the node's replicas.
    commands = {**node.commands(), "check": check}
    kill = reboot_at("service:drain-done", directory)
    assert roll(NEW, commands=commands, _env=kill)["rc"] == -9 and log(directory) == ["a drain"]
    assert roll(NEW, "finish", commands=commands, timeout=5)["outcome"] == "upgraded" and node.is_settled_on(NEW)


def test_a_handler_that_may_restart_the_service_is_refused(node, roll, modules):
    handler = {"home": str(node.home), "name": "restart", "argv": node.commands()["restart"]}
    modules("notification_handler", **handler, events=["otp.activated"])
    assert "handler restart runs a program on otp.activated" in roll(NEW, "inspect")["msg"]
    modules("notification_handler", **handler, events=["rollout.completed"])
    assert not roll(NEW, "inspect")["failed"]


def test_a_host_that_was_to_go_first_as_dead_keeps_its_service_if_that_has_come_up(node, roll, directory):
    assert roll(NEW, only_if_down=True)["error"] == "unsafe" and node.starts() == [OLD]
    node.stop()
    log(directory)
    assert roll(NEW, only_if_down=True)["outcome"] == "upgraded" and node.is_settled_on(NEW)
    assert log(directory) == ["a health", "a restart", "a health", "a resume"]
