"""Fixtures and helpers for tests that install a runtime."""

import contextlib
import hashlib
import shutil
from pathlib import Path

import pytest

from . import need, processes_of, sh, until
from .otp import runtime, stub_source


@pytest.fixture
def source(directory):
    return stub_source(directory)


@pytest.fixture
def install(directory, modules):
    """install("25.1") compiles a stub source with the modules alone, and makes it the active one."""

    def install(version="25.2.3", activate=True, **hooks):
        result = modules("otp_build", version=version, src=stub_source(directory, version, **hooks).path)
        return modules("otp_switch", version=version) if activate else result

    return install


@pytest.fixture
def output(directory):
    """A directory in which a build can leave things for the test. Under root it runs as another user."""
    (directory / "output").mkdir()
    (directory / "output").chmod(0o777)
    return directory / "output"


class BeforeErl:
    """A hook for a stub source's install. Its bin/erl then first runs whatever shell text `file` holds at the time."""

    def __init__(self, directory):
        self.file = directory / "before-erl"
        self.file.touch()
        self.hook = f'sed -i "1a . {self.file}" "$root/bin/erl"'


@pytest.fixture
def before_erl(directory):
    return BeforeErl(directory)


@pytest.fixture
def role(play, home):
    """role(vars) runs the playbook `install`; role.fails and role.start do as `play`'s."""

    class Role:
        def __call__(self, variables, *args, **options):
            return play("erlmcp.beam.install", *args, vars={"otp_home": home, **variables}, **options)

        def fails(self, variables, *args, **options):
            return play.fails("erlmcp.beam.install", *args, vars={"otp_home": home, **variables}, **options)

        def start(self, variables, *args, **options):
            return play.start("erlmcp.beam.install", *args, vars={"otp_home": home, **variables}, **options)

    return Role()


def assert_tidy(home, trees):
    """Nothing runs, and nothing is left but that many published trees."""
    until(lambda: not processes_of(home.parent), 20)
    assert len(list(home.glob("store/*"))) == len(list(home.glob("store/*/.erlmcp/published"))) == trees
    assert [*home.glob("build/*"), *home.glob("run/otp/[aj]*"), *home.glob(".*"), *home.glob("cache/*/.*")] == []


class Gate:
    """A hook for a stub source that counts the builds that reach it, and holds them there until opened."""

    def __init__(self, directory, is_open=False):
        self.arrivals, self.opening = directory / "arrivals", directory / "opening"
        self.arrivals.touch()
        self.arrivals.chmod(0o666)
        wait = f"until [ -e {self.opening} ] || [ ! -d {directory} ]; do sleep 0.05; done"
        self.hook = f'echo "$PPID $(cat prefix)" >> {self.arrivals}; {wait}'
        if is_open:
            self.open()

    def open(self):
        self.opening.touch()

    def count(self):
        return len(self.arrivals.read_text().splitlines())

    def reached(self, times=1):
        """Wait, and return the pid of that build's make, and its prefix."""
        until(lambda: self.count() >= times, 180)
        pid, prefix = self.arrivals.read_text().splitlines()[times - 1].split()
        return int(pid), prefix


def ancestors(pid):
    """From make upwards: the worker, then its supervisor."""
    found = []
    while (pid := int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])) > 1:
        found.append(pid)
    return found


@contextlib.contextmanager
def small_disk_at(directory):
    need("mkfs.ext4", root=True)
    image = directory.with_name("disk.img")
    directory.mkdir(parents=True)
    sh("truncate", "-s", "150M", image)
    sh("mkfs.ext4", "-q", "-m", "0", image)
    sh("mount", "-o", "loop", image, directory)
    try:
        yield
    finally:
        sh("umount", "--lazy", directory)


@pytest.fixture
def small_disk(home):
    with small_disk_at(home):
        yield


def publish_prebuilt(https, directory, version, install=""):
    """As Hex lays it out: one top directory, in which Install has not been run."""
    top = directory / f"OTP-{version}"
    shutil.copytree(runtime(), top)
    next(top.glob("releases/*/OTP_VERSION")).write_text(version + "\n")
    (top / "Install").write_text(f'[ "$1" = -minimal ] && sed -i "s;/usr/lib/erlang;$2;" bin/erl\n{install}\nexit 0\n')
    sh("tar", "-I", "gzip -1", "-cf", directory / "prebuilt.tar.gz", "-C", directory, top.name)
    body = https.routes[f"/OTP-{version}.tar.gz"] = (directory / "prebuilt.tar.gz").read_bytes()
    row = f"{'a' * 40} 2026-01-01T00:00:00Z"
    https.routes["/builds.txt"] = f"OTP-25.0 {row}\n\nOTP-{version} {row} {hashlib.sha256(body).hexdigest()}\n".encode()
