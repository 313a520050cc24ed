"""Adopting a small service on Debian 13, with real systemd, apt and Erlang."""

import pytest

from ..rollout.support import kill_controller, kill_processes_at_logout
from ..support import until
from .chat import BROKEN, NEXT, OURS, VM, chat_hosts

POINTS = [
    "current:renamed",
    "service:stop",
    "service:stopped",
    "provided:renamed",
    "exchange:begin",
    "exchange:beside",
    "exchange:removed",
    "exchange:installed",
    "service:restart",
    "service:restarted",
]


@pytest.fixture
def chat(directory, play):
    return chat_hosts(directory, play)


@pytest.mark.slow
@pytest.mark.measured
def test_an_adoption_is_planned_killed_and_finished(chat):
    with chat() as host:
        host.install()
        assert "set otp_rollout_adopt=true" in host.roll(OURS, fails=True, otp_rollout_adopt=False)
        assert "these packages would go: erlang-asn1, erlang-base, " in host.roll(OURS, "--check")
        assert host.runs().startswith("/usr/lib/erlang/") and host.sh("ls /opt") == ""

        host.roll(OURS, kill_at="exchange:beside")
        host.sh("apt-get check")
        host.roll(OURS, otp_rollout_adopt=False)
        host.assert_adopted(OURS)
        assert f'"revision": "1:{host.debians}+dfsg' in host.sh("cat /opt/erlmcp/previous/.erlmcp/install.json")
        assert "changed=0" in host.roll(OURS, otp_provide_packages=True)


RELAY = r"relay@eu\x2dwest"  # systemctl quotes such a name in its lists.
OTHERS = "metrics.service, relay@eu"


def others_are_named_and_started_again(host):
    host.add_unit("metrics", "epmd.service")
    host.add_unit(RELAY, "chat.service")
    planned = host.roll(OURS, "--check")
    host.roll(OURS)
    host.sh(f"systemctl is-active metrics; systemctl is-active '{RELAY}'")
    assert f"these units would be stopped too, and started again: {OTHERS}" in planned


def an_old_apt_task_removes_nothing(host):
    for name in ("erlang-base", "erlang-ssl", "erlang-nox"):
        assert "Remv" not in host.sh(f"apt-get --simulate install {name} 2>&1 || true")
    host.play.result(
        host.play.start([{"become": True, "tasks": [{"apt": {"name": "erlang-base"}}]}], hosts=host.inventory)
    )
    host.assert_adopted(OURS)


def a_turn_outlives_the_login_and_replaces_epmd(host):
    drain = "echo yes > /run/draining; while [ -e /run/draining ]; do sleep 0.1; done"
    run = host.start_roll(NEXT, otp_rollout_drain=["sh", "-c", drain], otp_rollout_timeout=60)
    until(lambda: host.sh("cat /run/draining 2>/dev/null || true"), 120)
    metrics = host.sh("systemctl show -p MainPID metrics")
    assert "session-" in host.sh("cat /proc/$(pgrep -n -u deploy sshd)/cgroup")
    kill_controller(run)
    host.sh("loginctl terminate-user deploy")
    until(lambda: not host.sh("systemctl list-units --no-legend 'session-*.scope'"), 20)
    host.sh("rm /run/draining")
    until(lambda: not host.sh("find /opt/erlmcp -maxdepth 1 -name rollout.json"), 40)
    host.assert_adopted(NEXT)
    assert f"/store/{NEXT}-" in host.epmd() and host.sh("systemctl show -p MainPID metrics") == metrics
    host.sh(f"systemctl is-active '{RELAY}'")


def leaving_is_planned_and_starts_the_others_again(host):
    before, planned = host.runs(), host.leave("--check")
    assert "erlang-base, erlang-mnesia, erlang-ssl will replace" in planned and OTHERS in planned
    assert host.runs() == before
    host.leave()
    host.sh(
        f"systemctl is-active metrics; systemctl is-active '{RELAY}'; test ! -e /etc/apt/preferences.d/erlmcp-erlang"
    )
    assert host.runs().startswith("/usr/lib/erlang/") and host.sh("apt-get -qq check; ls /opt") == ""


@pytest.mark.slow
def test_an_adopted_host_lives_with_other_units_an_old_apt_task_and_logind(chat):
    """One host serves all the steps, since booting and adopting one takes longer than any of them."""
    with chat() as host:
        kill_processes_at_logout(host.host)
        host.install()
        others_are_named_and_started_again(host)
        an_old_apt_task_removes_nothing(host)
        a_turn_outlives_the_login_and_replaces_epmd(host)
        leaving_is_planned_and_starts_the_others_again(host)


@pytest.mark.extended
def test_units_that_cannot_start_again_cost_neither_the_upgrade_nor_the_other_units(chat):
    with chat() as host:
        host.install()
        passing = "systemd-run --unit=passing -p Requires=chat.service sleep infinity"
        host.sh(passing)
        assert "nothing could start them again: passing.service" in host.roll(OURS, fails=True)
        host.sh("systemctl stop passing")
        for name in ("broken", "sound"):
            host.add_unit(name, "epmd.service")
        host.break_unit("broken")
        assert "did not start again: broken.service" in host.roll(OURS, fails=True)
        host.assert_adopted(OURS)
        assert "did not start again: broken.service" in host.roll(OURS, fails=True)
        host.mend_unit("broken")
        host.roll(OURS)
        host.sh(f"systemctl is-active broken; systemctl is-active sound; {passing}")

        host.roll(NEXT)
        host.sh("systemctl is-active passing; systemctl stop passing")
        assert f"/store/{NEXT}-" in host.epmd()

        host.break_unit("epmd")
        assert "epmd.service, which runs epmd, did not start" in host.roll(OURS, fails=True, otp_allow_downgrade=True)
        host.mend_unit("epmd")
        host.roll(NEXT)
        host.assert_adopted(NEXT)


@pytest.mark.extended
@pytest.mark.parametrize("purpose", ["drain", "health"])
def test_a_run_goes_on_with_a_turn_after_the_host_has_rebooted(chat, purpose):
    with chat() as host:
        host.install()
        host.roll(OURS)
        host.sh("systemctl add-wants multi-user.target chat")
        first_time = "if mkdir /var/lib/reached; then sleep 600; fi"
        commands = {"drain": "touch /var/lib/drained", "health": "true", "resume": "rm -f /var/lib/drained"}
        commands[purpose] += f"; {first_time}"
        variables = {f"otp_rollout_{name}": ["sh", "-c", text] for name, text in commands.items()}
        run = host.start_roll(NEXT, **variables, otp_rollout_timeout=60)
        until(lambda: host.sh("find /var/lib -maxdepth 1 -name reached"), 120)
        host.host.podman("restart", "--time=90", host.host.name)
        played = host.play.result(run)
        assert played.code == 0, played.output
        host.assert_adopted(NEXT)
        host.sh("test ! -e /var/lib/drained")


@pytest.mark.extended
def test_a_turn_outlives_the_restart_of_the_unit_that_it_was_started_in(chat):
    with chat() as host:
        host.install()
        host.roll(OURS)
        enter = 'for tree in /sys/fs/cgroup /sys/fs/cgroup/*; do echo $$ > "$tree$group/cgroup.procs"; done 2>/dev/null'
        python = f'#!/bin/sh\ngroup=$(systemctl show --value -p ControlGroup chat)\n{enter}\nexec python3 "$@"\n'
        host.sh("cat > /usr/local/bin/python-in-chat; chmod +x /usr/local/bin/python-in-chat", input=python)
        assert "chat.service" in host.sh("python-in-chat -c \"print(open('/proc/self/cgroup').read())\"")
        host.roll(NEXT, ansible_python_interpreter="/usr/local/bin/python-in-chat")
        host.assert_adopted(NEXT)


@pytest.mark.extended
def test_another_service_and_a_running_upgrade_are_respected_and_an_unhealthy_host_goes_back(chat):
    with chat() as host:
        host.install()
        host.sh(f"systemd-run --unit=other -p User=deploy erl {VM}")
        assert "Other services run the distribution's Erlang: other.service" in host.roll(OURS, fails=True)
        hold = "import fcntl, os, time; fcntl.lockf(os.open('lock-frontend', 1), fcntl.LOCK_EX); time.sleep(99)"
        host.sh(f'systemctl stop other; cd /var/lib/dpkg; systemd-run --same-dir --unit=upgrade python3 -c "{hold}"')
        assert "unattended upgrade" in host.roll(OURS, fails=True) and host.sh("ls /opt") == ""
        host.sh("systemctl stop upgrade; : > /etc/apt/sources.list; apt-get update")
        assert f"It is back on OTP {host.debians}" in host.roll(BROKEN, fails=True)
        host.assert_adopted(host.debians)
        host.roll(OURS)
        host.assert_adopted(OURS)


@pytest.mark.extended
@pytest.mark.parametrize("version", [OURS, BROKEN])
@pytest.mark.parametrize("point", POINTS)
def test_a_kill_at_each_point_and_then_a_reboot(chat, point, version):
    with chat() as host:
        host.install()
        host.sh("systemctl add-wants multi-user.target chat")
        assert "was killed" in host.roll(version, kill_at=point)
        host.sh("apt-get check; systemctl daemon-reload; systemctl restart chat || true")  # As a boot would.
        host.roll(version, fails=version == BROKEN)
        host.assert_adopted(host.debians if version == BROKEN else OURS)


@pytest.mark.extended
@pytest.mark.measured
def test_a_new_host_only_gets_the_runtime_and_a_unit_of_the_users_own_is_changed_by_them(chat):
    with chat() as host:
        assert "chat is not installed on a host" in host.roll(OURS, otp_provide_packages=True, otp_rollout_adopt=False)
        host.sh("mkdir /srv/kerl; cp -a /opt/erlmcp/current/lib/erlang /srv/kerl/27")
        host.sh("cd /srv/kerl/27; sed -i 's;/opt/erlmcp/store/[^/]*/lib/erlang;/srv/kerl/27;' bin/erl erts-*/bin/erl")
        host.start("/srv/kerl/27/bin/erl")
        change = "chat.service, line 6, change /srv/kerl/27/bin/erl to /opt/erlmcp/current/bin/erl."
        assert change in host.roll(OURS, fails=True) and host.runs().startswith("/srv/kerl/")
        host.sh("sed -i 's;/srv/kerl/27/bin;/opt/erlmcp/current/bin;' /etc/systemd/system/chat.service")
        host.roll(OURS)
        assert host.runs().startswith(f"/opt/erlmcp/store/{OURS}-")
