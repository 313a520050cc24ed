"""Disposable Debian hosts with systemd, Python, sudo and sshd, as containers of a private Podman.

    with systemd_hosts(directory, 3, suite="trixie") as hosts:
        play(..., hosts={host.name: host.vars for host in hosts})

The hosts share one bridge, on which they reach each other by name, and this machine. They have no other route.
"""

import contextlib
import os
import random
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import need, sh, until
from .otp import debian_mirror, kept

PACKAGES = "systemd-sysv dbus python3 python3-apt sudo openssh-server procps iproute2"
# These would act on the machine's own devices and kernel, or change a host while a test looks at it.
MASKED = """
    systemd-udevd.service systemd-udev-trigger.service systemd-modules-load.service systemd-sysctl.service
    systemd-binfmt.service proc-sys-fs-binfmt_misc.automount systemd-timesyncd.service systemd-random-seed.service
    getty.target getty@.service console-getty.service e2scrub_reap.service timers.target
"""
CONFIG = """
[containers]
netns = "none"
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
"""
SSH_OPTIONS = "-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ServerAliveInterval=2 -o LogLevel=ERROR"


def debian_root(suite="bookworm"):
    """A Debian root directory that boots, kept between runs. Do not write to it. It has the sudo user `deploy`."""
    need("debootstrap", root=True)

    def make(directory):
        root = directory / "root"
        include = "--include=" + ",".join(PACKAGES.split())
        # This machine may lack the keys of a newer suite. In a mount namespace, a killed debootstrap leaves no mount.
        bootstrap = ["debootstrap", "--variant=minbase", "--no-check-gpg", include, suite, root, debian_mirror()]
        sh("unshare", "--mount", *bootstrap)
        for unit in MASKED.split():
            (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
        sh("chroot", root, "useradd", "--create-home", "--shell", "/bin/bash", "--password", "*", "deploy")
        (root / "etc/sudoers.d/deploy").write_text("deploy ALL=(ALL:ALL) NOPASSWD: ALL\n")
        (root / "etc/apt/sources.list").write_text("")  # The hosts cannot reach a mirror.
        (root / "etc/machine-id").write_text("")
        for path in [*root.glob("var/cache/apt/archives/*.deb"), *root.glob("var/lib/apt/lists/*_*")]:
            path.unlink()
        for name in ("doc", "man", "locale"):
            shutil.rmtree(root / "usr/share" / name)
            (root / "usr/share" / name).mkdir()

    return kept(f"systemd-{suite}", make) / "root"


@dataclass
class Podman:
    """podman("ps") runs a command of a Podman that shares nothing with any other."""

    directory: Path

    def __call__(self, *args, **options):
        return sh(*self.argv, *args, env=self.environment, **options)

    @property
    def argv(self):
        directory = self.directory
        return ["podman", "--root", directory / "root", "--runroot", directory / "run", "--tmpdir", directory / "tmp"]

    @property
    def environment(self):
        return {**os.environ, "CONTAINERS_CONF": str(self.directory / "containers.conf")}

    def import_root(self, root, image):
        """Make an image of a root directory, and return its name."""
        with subprocess.Popen(["tar", "-c", "-C", root, "."], stdout=subprocess.PIPE) as tar:
            self("import", "--quiet", "-", image, stdin=tar.stdout)
        return image

    @contextlib.contextmanager
    def api(self):
        """Serve the Docker API, and yield the value for DOCKER_HOST."""
        path = self.directory / "api.sock"
        argv = [*self.argv, "system", "service", "--time=0", f"unix://{path}"]
        with subprocess.Popen(argv, env=self.environment, stdin=subprocess.DEVNULL) as service:
            try:
                until(path.exists)
                yield f"unix://{path}"
            finally:
                service.terminate()


@contextlib.contextmanager
def private_podman(directory):
    """Yield a Podman with its files in `directory`, whose path must be short. Its containers are removed at the end."""
    need("podman", "runc", root=True)
    directory.mkdir(exist_ok=True)
    (directory / "containers.conf").write_text(CONFIG)
    podman = Podman(directory)
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", directory / "root/overlay"], capture_output=True)
        stack.callback(podman, "rm", "--all", "--force", "--time=0")
        yield podman


@dataclass
class SystemdHost:
    name: str
    address: str
    link: str  # this machine's end of the host's cable
    vars: dict
    podman: Podman

    def run(self, *argv, **options):
        """The output of a command that root runs on the host. It must succeed."""
        return self.podman("exec", "--interactive", self.name, *argv, **{"input": "", **options})

    def set_link(self, state):
        sh("ip", "link", "set", self.link, state)

    def wait_until_booted(self):
        def listening():
            with socket.socket() as probe:
                probe.settimeout(1)
                return probe.connect_ex((self.address, 22)) == 0

        until(listening)
        self.run("sh", "-c", "systemctl is-system-running --wait || true")


@contextlib.contextmanager
def systemd_hosts(directory, count=1, suite="bookworm", *, root=None, user="deploy", volumes=()):
    """Yield booted hosts named host1, host2 and so on; `{host.name: host.vars}` is their inventory.

    Each writes to an overlay of its own on `root`, by default debian_root(suite). `user` is `deploy` or `root`.
    `volumes` are directories of this machine, which the hosts can read at the same paths.
    """
    need("ip", "ssh", "ssh-keygen", root=True)
    root = root or debian_root(suite)
    taken = sh("ip", "-o", "address")
    block = random.choice([number for number in range(1, 250) if f" 198.19.{number}." not in taken])
    bridge = f"es{block}"
    with contextlib.ExitStack() as stack:
        sh("ip", "link", "add", bridge, "type", "bridge")
        stack.callback(sh, "ip", "link", "delete", bridge)
        sh("ip", "address", "add", f"198.19.{block}.1/24", "dev", bridge)
        sh("ip", "link", "set", bridge, "up")
        addresses = {f"host{number}": f"198.19.{block}.{10 + number}" for number in range(1, count + 1)}
        links = {name: _plug_in(stack, bridge, address) for name, address in addresses.items()}

        podman = stack.enter_context(private_podman(directory / "systemd"))
        key = podman.directory / "key"
        sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        login = {
            "ansible_user": user,
            "ansible_ssh_private_key_file": str(key),
            "ansible_ssh_common_args": SSH_OPTIONS,
            "ansible_python_interpreter": "/usr/bin/python3",
        }
        shared = [f"--add-host={name}:{address}" for name, address in addresses.items()]
        shared += [f"--volume={path}:{path}:ro" for path in volumes]
        hosts = []
        for name, address in addresses.items():
            own = [f"--name={name}", f"--hostname={name}", f"--network=ns:/run/netns/{links[name]}"]
            boot = ["--systemd=always", "--cap-add=AUDIT_WRITE", "--rootfs", f"{root}:O", "/sbin/init"]
            podman("run", "--detach", *shared, *own, *boot)
            hosts.append(SystemdHost(name, address, links[name], {"ansible_host": address, **login}, podman))
        for host in hosts:
            host.wait_until_booted()
            authorize = "mkdir -p ~/.ssh && cat > ~/.ssh/authorized_keys"
            host.run("su", user, "-c", authorize, input=key.with_suffix(".pub").read_text())
        yield hosts


def _plug_in(stack, bridge, address):
    """Make a network namespace with a cable to the bridge. The namespace and the cable have the name returned."""
    name = f"{bridge}x{address.rpartition('.')[2]}"
    sh("ip", "netns", "add", name)
    stack.callback(sh, "ip", "netns", "delete", name)
    sh("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
    stack.callback(sh, "ip", "link", "delete", name)
    sh("ip", "link", "set", name, "master", bridge, "up")
    sh("ip", "-n", name, "-batch", "-", input=f"address add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n")
    return name
