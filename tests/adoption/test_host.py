"""Adopting a small service on Debian 13, with real systemd, apt and Erlang."""

import contextlib

import pytest

from ..rollout.support import debian_hosts, prebuilt, publish
from ..rollout.test_rabbitmq import debians_otp
from ..support import ROOT, until
from ..support.ansible import said

OURS, BROKEN = "27.3.4.2", "27.3.4.99"
VM = '+S 1 +sbwt none -noinput -eval "true = is_list(mnesia:module_info())"'
UNIT = """[Unit]
Requires=epmd.socket
After=epmd.socket
[Service]
User=deploy
ExecStart={erl} -sname chat -start_epmd false {vm}
"""
CONTROL = (
    "Package: chat\nVersion: 1\nArchitecture: all\nMaintainer: t\nDescription: t\nDepends: erlang-ssl, erlang-mnesia\n"
)
LOOPBACK = "[Socket]\nListenStream=\nListenStream=127.0.0.1:4369\n"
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


class Chat:
    """A host whose package `chat` needs Debian's Erlang."""

    def __init__(self, host, play, builds):
        self.host, self.play, self.builds = host, play, builds

    def sh(self, command, **options):
        return self.host.run("sh", "-ec", command, **options)

    def install(self):
        self.sh("mkdir -p /tmp/chat/DEBIAN; cat > /tmp/chat/DEBIAN/control; dpkg-deb -b /tmp/chat", input=CONTROL)
        self.sh("apt-get install -y --no-install-recommends /tmp/chat.deb")
        self.sh(
            "mkdir /etc/systemd/system/epmd.socket.d; cat > /etc/systemd/system/epmd.socket.d/a.conf", input=LOOPBACK
        )
        self.start("/usr/bin/erl")

    def start(self, erl):
        self.sh("cat > /etc/systemd/system/chat.service", input=UNIT.format(erl=erl, vm=VM))
        self.sh("systemctl daemon-reload; systemctl stop epmd.socket epmd; systemctl start chat")
        until(lambda: "name chat" in self.sh("epmd -names || true"))

    def runs(self):
        return self.sh("runuser -u deploy -- readlink /proc/$(systemctl show --value -p MainPID chat)/exe")

    def roll(self, version, *args, fails=False, kill_at=None, **more):
        settings = {"otp_rollout_service": "chat", "otp_rollout_adopt": True, "otp_rollout_timeout": 10}
        environment = {"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": kill_at} if kill_at else {}
        plays = [{"become": True, "environment": environment, "roles": ["erlmcp.beam.otp_rollout"]}]
        run = self.play.fails if fails or kill_at else self.play
        variables = prebuilt(self.builds, version, **{**settings, **more})
        return said(run(plays, *args, hosts={self.host.name: self.host.vars}, vars=variables))

    def leave(self):
        variables = {"service": "chat"}
        self.play(ROOT / "docs/examples/leave.yml", hosts={self.host.name: self.host.vars}, vars=variables)

    def assert_adopted(self, version):
        self.sh("apt-get check; apt-get -y upgrade; apt-get -y autoremove")
        installed = self.sh("dpkg-query -Wf '${db:Status-Abbrev} ${Package}\\n' '*erlang*' chat | grep -v '^[ur][nc]'")
        assert installed.split() == ["ii", "chat", "ii", "erlmcp-erlang"] and self.sh("dpkg --audit") == ""
        assert self.runs().startswith(f"/opt/erlmcp/store/{version}-") and "name chat" in self.sh("epmd -names")
        addresses = {word for word in self.sh("ss -Hltn").split() if word.endswith(":4369")}
        assert addresses - {"[::1]:4369"} == {"127.0.0.1:4369"}
        self.sh("test ! -e /opt/erlmcp/rollout.json; erl -noinput -eval 'ok = crypto:start(), halt().'")


@pytest.fixture
def chat(directory, play):
    builds, (version, root) = directory / "builds", debians_otp(directory)
    publish(builds, BROKEN, root, without=["mnesia.beam"])
    (epmd,) = root.glob("erts-*/bin/epmd")  # As Hex's, which cannot take a socket from systemd.
    epmd.write_bytes(epmd.read_bytes().replace(b"sockets from systemd", b"x" * 20))
    publish(builds, OURS, root)

    @contextlib.contextmanager
    def booted(name="host"):
        (directory / name).mkdir()
        with debian_hosts(directory / name, 1, [builds]) as (host,):
            made = Chat(host, play, builds)
            made.debians = version
            yield made

    return booted


@pytest.mark.slow
@pytest.mark.measured
def test_an_adoption_is_planned_killed_finished_and_left(chat):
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

        host.leave()
        assert host.runs().startswith("/usr/lib/erlang/") and host.sh("apt-get -qq check; ls /opt") == ""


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
