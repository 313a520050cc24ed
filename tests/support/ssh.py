"""SSH hosts: a real sshd in a network namespace each. They share this machine's files, so give each its own home."""

import contextlib
import os
import random
import socket
import subprocess
from dataclasses import dataclass

from . import need, sh, until


@dataclass
class Host:
    name: str
    namespace: str
    link: str
    vars: dict

    def set_link(self, state):
        sh("ip", "link", "set", self.link, state)

    def kill_all(self):
        """As if the machine had died: end every process in the namespace that we made."""
        for pid in sh("ip", "netns", "pids", self.namespace).split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), 9)


@contextlib.contextmanager
def ssh_hosts(directory, count):
    """Yield hosts that root can log in to; `{host.name: host.vars}` is their inventory."""
    need("ip", "sshd", "ssh", root=True)
    directory = directory / "ssh"
    directory.mkdir()
    os.makedirs("/run/sshd", exist_ok=True)
    for key in ("host", "user"):
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", directory / key)
    (directory / "sshd_config").write_text(
        f"HostKey {directory}/host\nAuthorizedKeysFile {directory}/user.pub\nStrictModes no\nUsePAM yes\nPidFile none\n"
        "PermitRootLogin yes\nKexAlgorithms curve25519-sha256\nSubsystem sftp internal-sftp\n"
    )
    taken = sh("ip", "-o", "address")
    block = random.choice([number for number in range(1, 250) if f" 198.18.{number}." not in taken])
    with contextlib.ExitStack() as stack:
        yield [_start(stack, directory, block, index) for index in range(count)]


def _start(stack, directory, block, index):
    name = f"eb{block}x{index}"
    ours, theirs = (f"198.18.{block}.{index * 4 + offset}" for offset in (1, 2))
    options = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ServerAliveInterval=2 -o LogLevel=ERROR"
    login = {"ansible_host": theirs, "ansible_user": "root", "ansible_ssh_private_key_file": str(directory / "user")}
    host = Host(f"host{index + 1}", name, name, {**login, "ansible_ssh_common_args": options})
    sh("ip", "netns", "add", name)
    stack.callback(sh, "ip", "netns", "delete", name)
    sh("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
    stack.callback(sh, "ip", "link", "delete", name)
    # While the link is down, its traffic must not find another way out.
    sh("ip", "route", "add", "unreachable", f"198.18.{block}.{index * 4}/30", "metric", "999")
    stack.callback(sh, "ip", "route", "delete", "unreachable", f"198.18.{block}.{index * 4}/30", "metric", "999")
    sh("ip", "address", "add", f"{ours}/30", "dev", name)
    host.set_link("up")
    script = f"address add {theirs}/30 dev eth0\nlink set eth0 up\nlink set lo up\n"
    sh("ip", "-n", name, "-batch", "-", input=script)
    argv = ["ip", "netns", "exec", name, "/usr/sbin/sshd", "-D", "-f", directory / "sshd_config"]
    stack.callback(subprocess.Popen(argv, stdin=subprocess.DEVNULL).wait)
    stack.callback(host.kill_all)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex((theirs, 22)) == 0

    until(listening)
    return host
