"""The rollout, killed at its task points and inner points, on two real Erlang services."""

import pytest

from ..support.ansible import Modules, Playbooks
from .support import BAD, NEW, OLD, Node, log, most_down, prebuilt


class Rollout:
    def __init__(self, directory, builds, version, names):
        self.directory, self.builds, self.version, self.names = directory, builds, version, names

    def nodes(self, work):
        return [Node(work / name) for name in self.names]

    def setup(self, work):
        """The install has sweeps of its own, so the new version is already there."""
        for node in self.nodes(work):
            modules = Modules(self.directory, node.create().home)
            for version in (OLD, self.version):
                modules("otp_unpack", version=version, method="prebuilt", url=self.builds.as_uri())
            modules("otp_switch", version=OLD)
            node.start()
        log(work)

    def run(self, work):
        play, hosts = Playbooks(self.directory), {node.directory.name: node.vars() for node in self.nodes(work)}
        variables = prebuilt(self.builds, self.version, otp_rollout_timeout=4 if self.version == BAD else 60)
        played = play.result(play.start("erlmcp.beam.rollout", hosts=hosts, vars=variables))
        assert "Traceback" not in played.output, played.output
        assert ("It is back on OTP" in played.output) == bool(played.code) == (self.version == BAD), played.output

    def verify(self, work, point):
        nodes = self.nodes(work)
        assert sum((node.directory / "drained").exists() for node in nodes) <= 1
        upgraded = {node: node.starts() for node in nodes if node.runs() == NEW}
        self.run(work)
        assert most_down(log(work)) == 1
        assert all(node.is_settled_on(OLD if self.version == BAD else NEW) for node in nodes)
        assert {node: node.starts() for node in upgraded} == upgraded
        if self.version == BAD:
            assert all(node.starts() == [OLD] for node in nodes[1:])


def sweep(first, rollout, **options):
    first(fault="kill", **options).setup(rollout.setup).run(rollout.run).verify(rollout.verify)


@pytest.mark.extended
def test_a_kill_just_after_the_switch(first, directory, builds):
    sweep(first, Rollout(directory, builds, NEW, "a"), only="^current:renamed$")


@pytest.mark.extended
@pytest.mark.parametrize("version", [NEW, BAD])
def test_every_point(first, directory, builds, version):
    sweep(first, Rollout(directory, builds, version, "ab"))
