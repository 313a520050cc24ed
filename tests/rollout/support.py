"""Real runtimes under any label, a small real Erlang service, and hosts that can install Debian's packages."""

import contextlib
import hashlib
import os
import secrets
import shutil
import signal
import socket
import time
from pathlib import Path

from ansible_collections.erlmcp.beam.plugins.module_utils._host import processes
from ansible_collections.erlmcp.beam.plugins.module_utils._host.locks import locked

from ..support import sh
from ..support.otp import runtime
from ..support.systemd import systemd_hosts
from .packages import apt_repository

OLD, NEW, BAD = "25.1", "25.2.3", "25.3"


def publish(directory, version, root=None, without=(), installed_in="/usr/lib/erlang"):
    """Offer a real runtime under this label, as the method `prebuilt` reads it. `without` are patterns to leave out."""
    top = directory / f"OTP-{version}"
    shutil.copytree(root or runtime(), top, ignore_dangling_symlinks=True, ignore=shutil.ignore_patterns(*without))
    next(top.glob("releases/*/OTP_VERSION")).write_text(version + "\n")
    (top / "Install").write_text(f'sed -i "s;{installed_in};$2;" bin/erl erts-*/bin/erl\n')
    tarball = directory / f"{top.name}.tar.gz"
    sh("tar", "-I", "gzip -1", "-cf", tarball, "-C", directory, top.name)
    shutil.rmtree(top)
    with (directory / "builds.txt").open("a") as index:
        index.write(f"{top.name} {'a' * 40} 2026-01-01T00:00:00Z {hashlib.sha256(tarball.read_bytes()).hexdigest()}\n")


def prebuilt(directory, version, **more):
    """The role's variables for a version that publish() has put there."""
    source = {"otp_methods": ["prebuilt"], "otp_prebuilt_url": directory.as_uri(), "otp_warn_advisories": False}
    return {"otp_version": version, **source, **more}


def rollout_arguments(step, **more):
    """Return the arguments of the module _otp_rollout_host, and of the helper that runs it, from one flat list."""
    own = [name for name in more if name in ("home", "link_dir", "job", "wait") or name.startswith("_")]
    consent = {name: more.pop(name) for name in ("allow_downgrade", "allow_incompatible") if name in more}
    return {**{name: more.pop(name) for name in own}, "request": {"step": step, "consent": consent, **more}}


def kill_controller(run, how=signal.SIGKILL):
    """End a running ansible-playbook with all its workers, modules and SSH clients."""
    for pid in [run.pid, *(one.pid for one in processes.descendants(run.pid))]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, how)
    run.communicate()


def kill_processes_at_logout(host):
    """Give a Debian host's SSH logins a session of logind's, which kills all its processes when it ends."""
    host.run("apt-get", "install", "-y", "libpam-systemd")
    host.run("systemctl", "mask", "user@.service")  # In a container it can take minutes to stop, and `su` waits.
    host.run("sh", "-c", "echo KillUserProcesses=yes >> /etc/systemd/logind.conf; systemctl restart systemd-logind")


def reboot_at(point, directory="/run"):
    """Return a task's environment in which all its processes die at a crash point, and no later one gets any further.

    A turn that is merely killed goes on by itself. `directory` is on the host.
    """
    mark = secrets.token_hex(8)
    fault = {"_FIRST_FAULT": "kill", "_FIRST_REMOTE": mark, "_FIRST_JOURNAL": f"{directory}/journal-{mark}"}
    return {"FIRST_PHASE": "EXECUTION", "FIRST_CRASH_TARGET": point, **fault}


@contextlib.contextmanager
def debian_hosts(directory, count, volumes=(), suite="trixie"):
    """Debian with systemd, whose apt offers RabbitMQ, Elixir and Erlang."""
    repository = directory / "apt"  # apt's own user must reach it.
    shutil.copytree(apt_repository(suite), repository)
    with systemd_hosts(directory, count, suite, volumes=[repository, *volumes]) as hosts:
        for host in hosts:
            host.run("tee", "/etc/apt/sources.list", input=f"deb [trusted=yes] file:{repository} ./\n")
            host.run("apt-get", "update")
        yield hosts


# It answers on a socket with the tree that it runs. On the version BAD it starts, and never answers.
_VM = f"""
    {{ok, Socket}} = gen_tcp:listen(0, [{{ifaddr, {{local, "socket"}}}}]),
    ok = file:write_file("starts", [os:getpid(), " ", code:root_dir(), "\\n"], [append]),
    Answer = case string:find(code:root_dir(), "/{BAD}-") of nomatch -> code:root_dir(); _ -> "" end,
    (fun Serve() ->
        {{ok, Peer}} = gen_tcp:accept(Socket), gen_tcp:send(Peer, Answer), gen_tcp:close(Peer), Serve()
    end)()
"""
_CLOSING = """
    {ok, Port} = gen_tcp:listen(PORT, [{ip, loopback}, {reuseaddr, true}]),
    spawn(fun Watch() ->
        case filelib:is_file("close") of
            true -> gen_tcp:close(Port), file:delete("close");
            false -> timer:sleep(50), Watch()
        end
    end),
"""
_CONTROL = """#!/bin/sh
cd "$(dirname "$0")"
flock .. sh -c 'echo "$0" >> ../log' "$(basename "$PWD") $1"
if [ -e "fail-$1" ]; then echo "cannot $1"; exit 3; fi
while [ -e "hold-$1" ]; do sleep 0.1; done
case $1 in
  drain) touch drained ;;
  resume) rm -f drained ;;
  health)
    exec 2>/dev/null
    /usr/bin/python3 -Sc 'import socket as s; c = s.socket(s.AF_UNIX); c.connect("socket"); assert c.recv(9)' ;;
  restart)
    if [ -e pid ] && [ "$(readlink "/proc/$(cat pid)/cwd")" = "$PWD" ]; then kill -9 "$(cat pid)"; fi
    rm -f socket
    sh -c 'echo $$ > pid; exec home/current/bin/erl +S 1 +sbwt none -noinput -eval "$(cat vm.erl)"' &
    while [ ! -e socket ]; do sleep 0.05; done ;;
esac
"""


class Node:
    """A host's directory, with its home, and a service that a script controls. Its parent has the fleet's log."""

    def __init__(self, directory):
        self.directory, self.home, self.control = directory, directory / "home", directory / "control"

    def create(self):
        self.directory.mkdir(exist_ok=True)
        (self.directory / "vm.erl").write_text(_VM + ".")
        self.control.write_text(_CONTROL)
        self.control.chmod(0o755)
        return self

    def start(self):
        sh("sh", "-c", '"$0" restart >/dev/null 2>&1', self.control)
        while not self.runs():
            time.sleep(0.05)

    def listen_until_closed(self, port):
        """Start again with a TCP port too. The VM closes that, and removes the file `close`, when it sees the file."""
        (self.directory / "vm.erl").write_text(_CLOSING.replace("PORT", str(port)) + _VM + ".")
        self.start()

    def stop(self):
        with contextlib.suppress(OSError):
            pid = int((self.directory / "pid").read_text())
            if os.readlink(f"/proc/{pid}/cwd") == str(self.directory):
                os.kill(pid, signal.SIGKILL)

    def commands(self):
        return {purpose: [str(self.control), purpose] for purpose in ("check", "drain", "restart", "health", "resume")}

    def vars(self):
        commands = {f"otp_rollout_{purpose}": argv for purpose, argv in self.commands().items()}
        return {"ansible_connection": "local", "otp_home": self.home, **commands}

    def runs(self):
        """The version that the live VM says it runs."""
        with socket.socket(socket.AF_UNIX) as client:
            if client.connect_ex(str(self.directory / "socket")):
                return None
            return _version_in(client.recv(999).decode())

    def active(self):
        return _version_in(str((self.home / "current").resolve()))

    def starts(self):
        return [_version_in(line) for line in (self.directory / "starts").read_text().splitlines()]

    def is_settled_on(self, version):
        left = [path for path in (self.directory / "drained", self.home / "rollout.json") if path.exists()]
        return (self.runs(), self.active(), left) == (version, version, [])


def unused_fixed_port():
    """One below the range from which the kernel chooses."""
    for port in range(20000 + os.getpid() % 5000, 30000):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no free port")


def _version_in(path):
    return path.partition("/store/")[2].partition("-")[0]


def log(directory):
    """The commands that the fleet's services got, with repeated tries as one. Reading empties it."""
    path = Path(directory, "log")
    with locked(Path(directory), create=False):  # Or a line that a command adds meanwhile would be lost.
        lines = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
    return [line for line, before in zip(lines, [None, *lines]) if line != before]


def most_down(lines):
    down, most = set(), 0
    for name, purpose in map(str.split, lines):
        down = down | {name} if purpose == "drain" else down - {name} if purpose == "resume" else down
        most = max(most, len(down))
    return most
