"""A small service on Debian 13 that needs the distribution's Erlang, with real systemd and apt."""

import contextlib
import re

from ..rollout.support import debian_hosts, prebuilt, publish, reboot_at
from ..rollout.test_rabbitmq import debians_otp
from ..support import ROOT, until
from ..support.ansible import said

OURS, NEXT, BROKEN = "27.3.4.2", "27.3.4.3", "27.3.4.99"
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


class Chat:
    """A host whose package `chat` needs Debian's Erlang."""

    def __init__(self, host, play, builds):
        self.host, self.play, self.builds = host, play, builds
        self.inventory = {host.name: host.vars}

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

    def start_roll(self, version, *args, kill_at=None, **more):
        settings = {"otp_rollout_service": "chat", "otp_rollout_adopt": True, "otp_rollout_timeout": 10}
        environment = reboot_at(kill_at) if kill_at else {}
        plays = [{"become": True, "environment": environment, "roles": ["erlmcp.beam.otp_rollout"]}]
        variables = prebuilt(self.builds, version, **{**settings, **more})
        return self.play.start(plays, *args, hosts=self.inventory, vars=variables)

    def roll(self, *args, fails=False, kill_at=None, **more):
        played = self.play.result(self.start_roll(*args, kill_at=kill_at, **more))
        assert bool(played.code) == bool(fails or kill_at) and "Traceback" not in played.output, played.output
        return said(played)

    def run(self, playbook, *args, fails=False):
        run = self.play.fails if fails else self.play
        return said(run(playbook, "-b", *args, hosts=self.inventory, vars={"service": "chat"}))

    def leave(self, *args):
        return self.run(ROOT / "docs/examples/leave.yml", *args)

    def add_unit(self, name, requires):
        """Start a unit that is no Erlang service, and that systemd stops with the one that it requires."""
        text = f"[Unit]\nRequires={requires}\nAfter={requires}\n[Service]\nExecStart=sleep infinity\n"
        file = re.sub("@.*", "@", name)
        self.sh(
            f"cat > /etc/systemd/system/{file}.service; systemctl daemon-reload; systemctl start '{name}'", input=text
        )

    def break_unit(self, name):
        """Make the unit's next start fail."""
        drop_in = f"/etc/systemd/system/{name}.service.d"
        text = "[Service]\nExecStartPre=/bin/false\n"
        self.sh(f"mkdir -p {drop_in}; cat > {drop_in}/broken.conf; systemctl daemon-reload", input=text)

    def mend_unit(self, name):
        self.sh(f"rm /etc/systemd/system/{name}.service.d/broken.conf; systemctl daemon-reload; systemctl reset-failed")

    def epmd(self):
        """The program that the port mapper runs."""
        return self.sh("pid=$(pgrep -x epmd); runuser -u $(ps -o user= $pid) -- readlink /proc/$pid/exe")

    def assert_adopted(self, version):
        self.sh("apt-get check; apt-get -y upgrade; apt-get -y autoremove")
        installed = self.sh("dpkg-query -Wf '${db:Status-Abbrev} ${Package}\\n' '*erlang*' chat | grep -v '^[ur][nc]'")
        assert installed.split() == ["ii", "chat", "ii", "erlmcp-erlang"] and self.sh("dpkg --audit") == ""
        assert self.runs().startswith(f"/opt/erlmcp/store/{version}-") and "name chat" in self.sh("epmd -names")
        addresses = {word for word in self.sh("ss -Hltn").split() if word.endswith(":4369")}
        assert addresses - {"[::1]:4369"} == {"127.0.0.1:4369"}
        self.sh("test ! -e /opt/erlmcp/rollout.json; erl -noinput -eval 'ok = crypto:start(), halt().'")


def chat_hosts(directory, play):
    """Publish OURS, NEXT and BROKEN. Returns a context manager that boots a new host."""
    builds, (version, root) = directory / "builds", debians_otp(directory)
    publish(builds, BROKEN, root, without=["mnesia.beam"])
    (epmd,) = root.glob("erts-*/bin/epmd")  # As Hex's, which cannot take a socket from systemd.
    epmd.write_bytes(epmd.read_bytes().replace(b"sockets from systemd", b"x" * 20))
    for version_label in (OURS, NEXT):
        publish(builds, version_label, root)

    @contextlib.contextmanager
    def booted(name="host"):
        (directory / name).mkdir()
        with debian_hosts(directory / name, 1, [builds]) as (host,):
            made = Chat(host, play, builds)
            made.debians = version
            yield made

    return booted
