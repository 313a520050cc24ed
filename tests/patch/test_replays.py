"""A few of the simulation's histories through real playbooks, to show that the model is true."""

import pytest

from ..audit.feeds import between, record, write
from ..audit.test_reports import OLDER_ONES
from ..lock.conftest import LOCK, entries
from ..rollout.support import BAD, Node, log, most_down, prebuilt, publish
from .conftest import PATCH, last_table
from .histories import happen, patch
from .simulation import Machine, World

pytestmark = pytest.mark.slow
# A name with a space or a colon must never be taken for a pattern.
HOSTS = [("mq 1", "mq.service"), ("mq:b", "mq.service"), ("ci", None)]
HISTORIES = {
    "a dead member and a reverted lock": [("die", 1), ("fix", 0), ("patch", 0), ("revert", 0), ("patch", 0)],
    "a bad fix and a later release": [("bad fix", 0), ("patch", 0), ("patch", 0), ("release", 0), ("patch", 0)],
    "a member that is off": [("fix", 0), ("switch off", 1), ("patch", 0), ("repair", 1), ("die", 0), ("patch", 0)],
}


def version(number):
    return f"25.9.{number}"


class RealFleet:
    """Hosts on machines of their own, to which the same happens as to the model's."""

    def __init__(self, directory, play, machine, bad):
        self.directory, self.play, self.releases, self.off = directory, play, 0, set()
        self.nodes = {name: Node(directory / f"host{number}").create() for number, (name, _unit) in enumerate(HOSTS)}
        self.machines = {name: machine(f"machine{number}") for number, name in enumerate(self.nodes)}
        self.hosts = {}
        for name, unit in HOSTS:
            node, program = self.nodes[name], self.nodes[name].directory / "vm.erl"
            program.write_text(program.read_text().replace(f"/{BAD}-", f"/{version(bad)}-"))
            self.hosts[name] = {**(node.vars() if unit else {"otp_home": node.home}), **self.machines[name].vars()}
        self.release(fixes=True)
        play("erlmcp.beam.rollout", hosts=self.hosts, vars=prebuilt(directory / "builds", version(1)))
        self.run(LOCK)
        self.first_lock = (directory / "otp.lock").read_text()
        log(directory)

    def release(self, fixes):
        self.releases += 1
        publish(self.directory / "builds", version(self.releases))
        if fixes:
            write(self.directory / "feed", record("CVE-2030-0001", 9.8, between("25.0", version(self.releases))))
        with (self.directory / "feed/otp_versions.table").open("a") as table:
            table.write(f"OTP-{version(self.releases)} : erts-13.1 :\n")

    def run(self, playbook):
        audit = {"otp_audit_sources": [str(self.directory / "feed")], "otp_audit_ignore": OLDER_ONES}
        variables = prebuilt(
            self.directory / "builds", "25.x", otp_lock_file="otp.lock", otp_rollout_timeout=5, **audit
        )
        hosts = {**self.hosts, **{name: {"ansible_host": "127.0.0.1", "ansible_port": 9} for name in self.off}}
        return self.play.result(self.play.start(playbook, hosts=hosts, vars=variables))

    def happen(self, kind, name):
        if kind.endswith(("fix", "release")):
            self.release(fixes=kind.endswith("fix"))
        elif kind == "die":
            self.machines[name].run("pkill", "-9", "-x", "beam.smp")
        elif kind == "revert":
            (self.directory / "otp.lock").write_text(self.first_lock)
        else:
            self.off = {name} if kind == "switch off" else set()


@pytest.mark.parametrize("events", HISTORIES.values(), ids=list(HISTORIES))
def test_each_night_ends_as_in_the_model(directory, play, machine, events):
    world = World([Machine(name, unit) for name, unit in HOSTS])
    real = RealFleet(directory, play, machine, bad=2 if ("bad fix", 0) in events else 0)
    for kind, index in events:
        if kind != "patch":
            happen(world, kind, index, 0)
            real.happen(kind, HOSTS[index][0])
            continue
        outages = len(world.outages)
        modelled, played = patch(world), real.run(PATCH)
        assert {name: cells[-1] for name, cells in last_table(played).items()} == modelled.results, played.output
        assert (played.code == 0) == modelled.passed and "Traceback" not in played.output, played.output
        assert [node.active() for node in real.nodes.values()] == [
            version(one.active) for one in world.machines.values()
        ]
        assert [one["version"] for one in entries(directory / "otp.lock")] == [version(world.locked)]
        lines = log(directory)
        assert sum(line.endswith("drain") for line in lines) == len(world.outages) - outages and most_down(lines) <= 1
        assert played.output.count("was out of service for") == len(world.outages) - outages
