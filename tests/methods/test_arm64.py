"""A real arm64 Debian with its Python and its OTP, under QEMU's user-mode emulation, beside the same on x86-64."""

import contextlib
import shutil
import subprocess

import pytest

from ..support import need, sh
from ..support import registry as oci
from ..support.machine import script
from ..support.otp import PACKAGES, _private_apt, debian_mirror, kept, runtime, stub_source
from .conftest import seal_of

pytestmark = pytest.mark.extended
UNAME = {"arm64": "aarch64", "amd64": "x86_64"}
TOOLS = ["base-files", "base-passwd", "coreutils", "dash", "grep", "libc-bin", "make", "python3", "sed"]
# In a user namespace, binfmt_misc is private (Linux 6.7), and ends with the namespace's last process.
ENTER = """set -e
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
cat /usr/lib/binfmt.d/qemu-aarch64.conf > /proc/sys/fs/binfmt_misc/register
for path in /proc /dev "$2"; do mkdir -p "$1$path"; mount --rbind "$path" "$1$path"; done
echo up
exec cat
"""


def debian_13(architecture):
    """Unpacked, and not configured. OTP 25's JIT, which Debian 12 has, crashes under QEMU."""

    def make(directory):
        (directory / "status").touch()
        (directory / "debs/partial").mkdir(parents=True)
        options = [f"APT::Architecture={architecture}", f"APT::Architectures={architecture}"]
        options += [f"Dir::State::status={directory}/status", f"Dir::Cache::Archives={directory}/debs"]
        apt = _private_apt(directory, f"deb [trusted=yes] {debian_mirror()} trixie main", options)
        sh(*apt, "install", "--download-only", "--no-install-recommends", *TOOLS, *PACKAGES)
        for package in directory.glob("debs/*.deb"):
            sh("dpkg-deb", "--extract", package, directory / "root")
        shutil.copy(directory / "root/usr/share/base-passwd/passwd.master", directory / "root/etc/passwd")
        for link in [path for path in (directory / "root/usr/lib/erlang").rglob("*") if path.is_symlink()]:
            if not link.exists():
                link.unlink()

    return kept(f"trixie-{architecture}", make) / "root"


@pytest.fixture
def machines(directory):
    """For each processor, a command that runs its arguments on such a host. All see directory/shared."""
    need("qemu-aarch64-static", "unshare", "nsenter", root=True)
    shared, commands = directory / "shared", {}
    shared.mkdir()
    with contextlib.ExitStack() as stack:
        for architecture in UNAME:
            root = directory / architecture
            sh("cp", "-a", debian_13(architecture), root)
            # There, a stub source finds this host's runtime, as a compile would give.
            place = root / runtime().relative_to("/")
            place.parent.mkdir(parents=True)
            place.symlink_to("/usr/lib/erlang")
            for name in ("perl", "awk", "find", "ar"):  # A stub source uses none of these.
                (root / "usr/bin" / name).symlink_to("true")
            argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", ENTER, "sh", root, shared]
            holder = stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            assert holder.stdout.readline() == b"up\n"
            commands[architecture] = f"nsenter --target {holder.pid} --user --mount chroot {root}"
        yield commands


def test_a_mixed_fleet_gets_each_processors_own_runtime_from_an_image_and_from_the_cache(play, directory, machines):
    shared = directory / "shared"
    roots = {name: directory / name / "usr/lib/erlang" for name in machines}
    version = next(roots["arm64"].glob("releases/*/OTP_VERSION")).read_text().strip()

    def install(variables, **architectures):
        hosts = {name: {"otp_home": shared / name, "ansible_connection": "local"} for name in architectures}
        for name, architecture in architectures.items():
            python = script(directory / name, f'exec {machines[architecture]} /usr/bin/python3 "$@"')
            hosts[name].update(ansible_python_interpreter=python, ansible_remote_tmp=shared / "tmp")
        emulated = {"otp_verify_timeout": 300, "otp_verify_flags": "+JMsingle true", "otp_require": ["jit", "tls"]}
        played = play("erlmcp.beam.install", vars={**variables, **emulated}, hosts=hosts)
        for name, architecture in architectures.items():
            erl = [*machines[architecture].split(), shared / name / "current/bin/erl", "+JMsingle", "true", "-noinput"]
            code = 'crypto:hash(sha256, ""), io:put_chars(erlang:system_info(system_architecture)), halt().'
            assert sh(*erl, "-eval", code).startswith(UNAME[architecture])
        return played

    with oci.running(directory) as registry:
        images = [registry.push([oci.runtime_layer(roots[name], directory, version)], None, name) for name in roots]
        registry.push_index(images, "1")
        install(registry.vars(version), a="arm64", b="amd64")

    # The hosts differ in nothing but the processor, and x86-64's artifact is in the cache first.
    source = stub_source(shared, version, make=f"uname -m >> {shared}/builds")
    settings = source.vars(otp_methods=["cache", "source"], otp_artifact_cache=directory / "cache")
    settings["otp_build_env"] = {"CC": "true", "CXX": "true"}
    install(settings, c="amd64")
    played = install(settings, d="arm64", e="amd64", f="arm64")
    assert (shared / "builds").read_text().split() == ["x86_64", "aarch64"] and "discarded" not in played.output
    assert sorted(seal_of(shared / name)["method"] for name in "def") == ["cache", "cache", "source"]
    assert len(list(directory.glob("cache/artifacts/*"))) == 2
