"""A rollout reports only what it has seen, and keeps its way back."""

import shlex
import subprocess

import pytest

from ..support import until
from ..support.ansible import warnings_of
from ..support.installs import small_disk_at
from .support import BAD, NEW, OLD, Node, log, unused_fixed_port

pytestmark = pytest.mark.usefixtures("leave_no_process")


@pytest.fixture
def small_home(directory):
    with small_disk_at(directory / "a/home"):
        yield


@pytest.mark.slow
def test_a_version_that_fills_the_disk_is_rolled_back(small_home, node, roll):
    fill = f"case $(readlink {node.home}/current) in */{BAD}-*) cat /dev/zero > {node.home}/dump || true;; esac"
    restart = ["sh", "-c", f"{node.control} restart; {fill}"]
    result = roll(BAD, timeout=4, commands={**node.commands(), "restart": restart})
    assert (result["error"], result["host"]["active"]) == ("rolled_back", OLD), result
    assert node.is_settled_on(OLD) and node.starts() == [OLD, BAD, OLD]


@pytest.mark.slow
def test_a_prune_keeps_the_way_back(node, roll, install, modules, directory, in_background):
    install(node.home, NEW, activate=True)  # So the link `previous` will not lead to what the service runs.
    (node.directory / "hold-health").touch()
    rollout = in_background(roll, BAD, timeout=8)
    until(lambda: "a health" in log(directory))
    pruned = modules("otp_prune", home=str(node.home), keep=0)
    (node.directory / "hold-health").unlink()
    assert {tree["version"]: tree["reason"] for tree in pruned["kept"]}[OLD] == "a rollout may go back to it"
    assert rollout.result()["error"] == "rolled_back" and node.is_settled_on(OLD)


@pytest.mark.slow
def test_a_restart_that_starts_an_erlang_from_elsewhere_is_no_upgrade(node, roll, install, directory):
    elsewhere = Node(directory / "elsewhere").create()
    install(elsewhere.home, OLD, activate=True)
    node.stop()
    result = roll(NEW, timeout=2, commands=elsewhere.commands())
    assert result["failed"] and "has no running VM from" in result["msg"]


@pytest.mark.slow
def test_with_no_health_command_every_vm_must_come_back(node, roll, directory):
    second = Node(directory / "second").create()
    second.home.symlink_to(node.home)
    second.start()
    dies = f"case $(readlink {node.home}/current) in */{NEW}-*) kill -9 $(cat {second.directory}/pid);; esac"
    restart = ["sh", "-c", f"{node.control} restart; {second.control} restart; {dies}"]
    result = roll(NEW, timeout=3, commands={"restart": restart})
    assert result.get("error") == "rolled_back" and "1 of its 2 VMs are running" in result["msg"]
    assert node.is_settled_on(OLD) and second.runs() == OLD


@pytest.mark.slow
def test_with_no_health_command_every_port_must_come_back(node, roll):
    program = node.directory / "vm.erl"
    plain = program.read_text()
    program.write_text("{ok, _} = gen_tcp:listen(0, [{ip, loopback}])," + plain)
    node.start()
    restart = f"printf %s {shlex.quote(plain)} > {program}; {node.control} restart"
    on_new = f"case $(readlink {node.home}/current) in */{NEW}-*) cp {program} {program}.old; {restart};;"
    on_old = f"*) cp {program}.old {program}; {node.control} restart;; esac"
    result = roll(NEW, timeout=3, commands={"restart": ["sh", "-c", f"{on_new} {on_old}"]})
    assert result.get("error") == "rolled_back" and "listens on 0 of its 1 ports" in result["msg"]
    assert node.is_settled_on(OLD)


@pytest.mark.slow
def test_a_link_that_moves_while_the_rollout_waits_is_no_upgrade(node, roll, directory, in_background):
    before = (node.home / "current").readlink()
    (node.directory / "hold-health").touch()
    rollout = in_background(roll, NEW)
    until(lambda: "a health" in log(directory))
    (node.home / "current").unlink()
    (node.home / "current").symlink_to(before)
    (node.directory / "hold-health").unlink()
    result = rollout.result()
    assert result.get("error") == "rolled_back" and "Something has moved" in result["msg"]
    assert node.is_settled_on(OLD)


@pytest.mark.slow
def test_it_says_that_an_epmd_stays_behind(node, roll):
    epmd = [(node.home / "current").resolve() / "bin/epmd", "-port", str(unused_fixed_port()), "-address", "127.0.0.1"]
    with subprocess.Popen(epmd) as process:
        try:
            assert f"epmd stays on OTP {OLD}" in warnings_of(roll(NEW))
        finally:
            process.kill()


@pytest.mark.slow
def test_an_edited_file_does_not_block_the_way_back(node, roll):
    with next(node.home.glob("current/lib/erlang/lib/kernel-*/ebin/kernel.app")).open("a") as edited:
        edited.write("% edited\n")
    assert roll(BAD, timeout=3)["error"] == "rolled_back" and node.is_settled_on(OLD)
