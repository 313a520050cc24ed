"""A private Podman that serves the Docker API, and Debian images for it, made from the machine's own mirror."""

import contextlib
import os
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import docker

from ..support import need, sh, until
from ..support.otp import _private_apt, debian_mirror, kept, runtime

SUITES = ("bookworm", "trixie")
PACKAGES = """
    base-files base-passwd bash coreutils dash diffutils findutils grep gzip hostname libc-bin libsystemd0 mawk sed tar
    python3 gcc g++ make perl libc6-dev libssl-dev libncurses-dev
"""
UNUSED = """
    usr/share/doc usr/share/man usr/share/locale
    usr/share/zoneinfo usr/lib/*/gconv usr/lib/gcc/*/lto1 usr/libexec/gcc/*/lto1 usr/bin/*lto-dump* usr/lib/*/lib*san.*
    usr/lib/*/libcrypto.a usr/lib/*/libssl.a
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


def root_archive(suite):
    """A Debian with Python, a toolchain, and the runtime that stub sources install, at the path that they know."""
    stub_runtime = runtime()

    def make(directory):
        tree, fetched = directory / "tree", directory / "fetched"
        apt = _private_apt(fetched, f"deb [trusted=yes] {debian_mirror()} {suite} main")
        only_fetch = ["-o", "Dir::State::status=/dev/null", "-o", "Debug::NoLocking=1", "--download-only"]
        sh(*apt, *only_fetch, "--no-install-recommends", "install", *PACKAGES.split())
        # Unpacking takes a fraction of the time of installing, and a build misses only these few things.
        for name in ("bin", "sbin", "lib", "lib64"):
            (tree / "usr" / name).mkdir(parents=True)
            (tree / name).symlink_to(f"usr/{name}")
        unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink "$@"'
        for package in sorted(fetched.rglob("*.deb")):
            sh("sh", "-c", unpack, package, *(f"--exclude=./{path}" for path in UNUSED.split()), cwd=tree)
        (tree / "usr/bin/awk").symlink_to("mawk")
        for name in ("dev", "proc", "sys"):
            (tree / name).mkdir(exist_ok=True)
        for name in ("passwd", "group"):
            shutil.copy(tree / f"usr/share/base-passwd/{name}.master", tree / "etc" / name)
        shutil.rmtree(fetched)
        shutil.copytree(stub_runtime, tree / stub_runtime.relative_to("/"))
        sh("tar", "-cf", directory / "root.tar", "-C", tree, ".")
        shutil.rmtree(tree)

    return kept(f"image-{suite}", make) / "root.tar"


def community_docker():
    """A collections path that has community.docker, for its connection plugin. The package `ansible` ships it."""

    def make(directory):
        sh(sys.executable, "-m", "pip", "download", "-q", "--no-deps", "ansible", cwd=directory)
        (wheel,) = directory.glob("*.whl")
        wanted = ("ansible_collections/community/docker/", "ansible_collections/community/library_inventory_filtering")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(directory, [name for name in archive.namelist() if name.startswith(wanted)])
        wheel.unlink()

    return kept("community-docker", make)


@dataclass
class Engine:
    url: str
    client: docker.DockerClient

    def containers(self):
        return self.client.api.containers(all=True)

    def image_without(self, path):
        container = self.client.containers.create("localhost/bookworm", ["rm", path], network_mode="none")
        container.start()
        container.wait()
        name = f"localhost/without-{os.path.basename(path)}"
        container.commit(name, "latest")
        container.remove()
        return name


@contextlib.contextmanager
def podman(directory):
    """Yield an engine that has the images localhost/bookworm and localhost/trixie, and shares nothing with others."""
    need("podman", "runc", "dpkg-deb", root=True)
    (directory / "containers.conf").write_text(CONFIG)
    env = {**os.environ, "CONTAINERS_CONF": str(directory / "containers.conf")}
    argv = ["podman", "--root", directory / "root", "--runroot", directory / "run", "--tmpdir", directory / "tmp"]
    with ThreadPoolExecutor() as pool:
        archives = list(pool.map(root_archive, SUITES))
    url = f"unix://{directory}/api.sock"
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, ["umount", directory / "root/overlay"], capture_output=True)
        for suite, archive in zip(SUITES, archives):
            sh(*argv, "import", "--quiet", archive, f"localhost/{suite}", env=env)
        service = stack.enter_context(subprocess.Popen([*argv, "system", "service", "--time=0", url], env=env))
        stack.callback(service.terminate)
        stack.callback(sh, *argv, "rm", "--all", "--force", "--time=0", env=env)
        until((directory / "api.sock").exists)
        yield Engine(url, stack.enter_context(contextlib.closing(docker.DockerClient(url, timeout=300))))
