"""Invariants 1, 2, 3 and 7 through the real role, with a real VM."""

import os
import re
import shutil

import pytest

from ..support.ansible import Modules, Playbooks
from ..support.otp import running_version, stub_source
from . import counts, invariants, operations
from .operations import NEW, OLD


class ThroughTheRole:
    """Put before an operation, this makes it use ansible-playbook, the default build cache and a real runtime."""

    cheap = False
    args = ()

    def __init__(self, directory):
        self.directory = directory
        self.sources = {version: stub_source(directory, version) for version in (OLD, NEW)}

    def hosts(self, home):
        return {"localhost": {"otp_home": home}}

    def install(self, home, version):
        play = Playbooks(self.directory)
        variables = self.sources[version].vars(otp_methods=["cache", "source"])
        hosts = {name: {"ansible_connection": "local", **own} for name, own in self.hosts(home).items()}
        cache = {"XDG_CACHE_HOME": home.parent / ".cache"}
        played = play.result(play.start("erlmcp.beam.install", *self.args, vars=variables, hosts=hosts, env=cache))
        print(played.output)
        assert "Traceback" not in played.output and "internal_error" not in played.output
        if played.code:
            codes = re.findall(r'"error": "(\w+)"', played.output)
            raise operations.Failed({"error": codes[-1] if codes else "no code"})
        self.rescued = played.count("rescued")
        return played.count("changed") > 0

    def works(self, tree, version):
        assert running_version(tree) == version

    def check_whole(self, home, before, recovered=False):
        super().check_whole(home, before, recovered)
        invariants.whole_artifacts(home.parent / ".cache/erlmcp-beam/builds")

    def shape(self, work):
        return invariants.shape(work / "home")  # A build that a dead run did not share is shared when it is wanted.


class Install(ThroughTheRole, operations.Install):
    pass


class Upgrade(ThroughTheRole, operations.Upgrade):
    pass


class Repair(ThroughTheRole, operations.Repair):
    victim = "lib/erlang/bin/start.boot"


class FromDonor(Install):
    """Another host has the build, and the cache is empty."""

    def hosts(self, home):
        return {"localhost": {"otp_home": home}, "donor": {"otp_home": home.parent / "donor"}}

    def prepare(self, home):
        source, modules = self.sources[NEW], Modules(self.directory, home.parent / "donor")
        modules("otp_build", version=NEW, src=source.path, source_checksum=source.checksum)
        modules("otp_switch", version=NEW)

    def check_whole(self, home, before, recovered=False):
        super().check_whole(home, before, recovered)
        invariants.whole_or_absent(home.parent / "donor", self.works)
        assert not list(home.glob("logs/build-*")), "it compiled"


class FromCache(Install):
    """The cache has the artifact, so one module begins, unpacks and commits."""

    def prepare(self, home):
        self.install(home, NEW)
        shutil.rmtree(home)

    def check_whole(self, home, before, recovered=False):
        super().check_whole(home, before, recovered)
        assert not list(home.glob("logs/build-*")), "it compiled"


class OnBuilder(Install):
    """A named builder outside the play compiles."""

    args = ("--limit=localhost",)

    def hosts(self, home):
        builder = {"otp_home": home.parent / "builder"}
        return {"localhost": {"otp_home": home, "otp_builders": ["builder"]}, "builder": builder}

    def check_whole(self, home, before, recovered=False):
        super().check_whole(home, before, recovered)
        invariants.whole_or_absent(home.parent / "builder/builder", self.works)
        assert not list(home.glob("logs/build-*")), "it compiled"


def crash(sweep, operation, run=None):
    return sweep.setup(operation.setup, once=True).run(run or operation.run).verify(operation.verify)


OPERATIONS = {
    "install": Install,
    "upgrade": Upgrade,
    "repair": Repair,
    "from_cache": FromCache,
    "from_donor": FromDonor,
    "on_builder": OnBuilder,
}


def case(*values, usual=False):
    """`make slow` has time for a few of these sweeps. `make crash` runs all."""
    return pytest.param(*values, marks=pytest.mark.slow if usual else pytest.mark.extended)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        case(name, fault, usual=fault == "kill" and name == "from_donor")
        for name in OPERATIONS
        for fault in ("kill", "power")
    ],
)
def test_task_points(sweep, directory, name, fault):
    report = crash(sweep(2, fault)(only="^(before|after):"), OPERATIONS[name](directory))
    counts.note("Task points", name, report)


@pytest.mark.parametrize(
    ("name", "fault"),
    [case("repair", "kill_worker", usual=True), case("upgrade", "kill_worker"), case("upgrade", "error")],
)
def test_the_rescue_restarts_after_a_killed_worker_and_reports_an_error(sweep, directory, name, fault):
    """The points lie in each kind of process: a module, a job's worker, and a job's supervisor."""
    operation = OPERATIONS[name](directory)

    def run(work):
        operation.run(work)
        assert fault == "error" or operation.rescued == ("FIRST_CRASH_TARGET" in os.environ)

    crash(sweep(1, fault)(only="^(download:rename|tree:sync|current:rename|current:renamed)$"), operation, run)


@pytest.mark.parametrize("fault", [case("kill_worker", usual=True), case("kill"), case("power"), case("error")])
def test_the_one_module_of_an_install_from_the_cache(sweep, directory, fault):
    """The points lie in its begin, its job and its commit."""
    crash(sweep(1, fault)(only="^(state:rename|tree:sync|seal:renamed|current:rename(d)?)$"), FromCache(directory))
