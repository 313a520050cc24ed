import concurrent.futures
import functools
import itertools
import shutil
import tempfile
from pathlib import Path

import pytest

from ..audit.conftest import start_vm  # noqa: F401  # pylint: disable=unused-import
from .support import BAD, NEW, OLD, Node, log, prebuilt, publish, rollout_arguments


@pytest.fixture(scope="session")
def builds():
    """A directory that offers OLD, NEW and BAD. Other users can read it."""
    directory = Path(tempfile.mkdtemp(prefix="eb-builds-"))
    directory.chmod(0o755)
    for version in (OLD, NEW, BAD):
        publish(directory, version)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture
def install(modules, builds):
    """install(home, version) returns the tree's name."""

    def install(home, version, activate=False):
        tree = modules("otp_unpack", home=str(home), version=version, method="prebuilt", url=builds.as_uri())["tree"]
        if activate:
            modules("otp_switch", home=str(home), version=version)
        return Path(tree).name

    return install


class Cluster:
    """Services that run OLD."""

    def __init__(self, directory, play, builds, install):
        self.directory, self.play, self.builds, self.install = directory, play, builds, install
        self.nodes = {}

    def add(self, *names):
        for name in names:
            node = self.nodes[name] = Node(self.directory / name).create()
            self.install(node.home, OLD, activate=True)
            node.start()
        log(self.directory)
        return [self.nodes[name] for name in names]

    def start(self, version, *args, playbook="erlmcp.beam.rollout", env=None, **more):
        hosts = {name: node.vars() for name, node in self.nodes.items()}
        return self.play.start(playbook, *args, hosts=hosts, vars=prebuilt(self.builds, version, **more), env=env)

    def roll(self, *args, fails=False, **options):
        played = self.play.result(self.start(*args, **options))
        assert bool(played.code) == fails and "Traceback" not in played.output, played.output
        return played


@pytest.fixture
def cluster(directory, play, builds, install):
    made = Cluster(directory, play, builds, install)
    yield made
    for node in made.nodes.values():
        for hold in node.directory.glob("hold-*"):
            hold.unlink()
        node.stop()


@pytest.fixture
def node(cluster):
    return cluster.add("a")[0]


@pytest.fixture
def roll(modules, install, node):
    """roll(version) claims the host and takes it to the end. It returns the last result, failed or not."""
    claims, install = itertools.count(1), functools.cache(install)

    def roll(version, step="roll", **more):
        common = {"home": str(node.home), "claim": next(claims), "version": version}
        arguments = {**common, "tree": install(node.home, version), "commands": node.commands(), "timeout": 20, **more}
        modules("_otp_rollout_host", **rollout_arguments("claim", **common))
        return modules.result(modules.start("_otp_rollout_host", **rollout_arguments(step, **arguments)))

    return roll


@pytest.fixture
def in_background():
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield pool.submit
