import pytest

from ..support.installs import Gate
from ..support.otp import running_version, stub_source


class Fleet:
    """Hosts with a home each, and a source whose builds are counted."""

    def __init__(self, directory, play):
        self.directory, self.play = directory, play
        self.gate = Gate(directory, is_open=True)
        self.source = stub_source(directory, make=self.gate.hook)
        self.hosts = {}

    def add(self, *names, **variables):
        for name in names:
            connection = {} if "ansible_host" in variables else {"ansible_connection": "local"}
            self.hosts[name] = {**connection, "otp_home": self.directory / name, **variables}

    def start(self, *args, cache="cache", variables=None, **keywords):
        variables = {**self.source.vars(otp_methods=["cache", "source"]), **(variables or {})}
        variables.setdefault("otp_artifact_cache", self.directory / cache)
        plays = [{"roles": ["erlmcp.beam.otp"], **keywords}]
        return self.play.start(
            plays, *args, hosts=self.hosts, vars={k: v for k, v in variables.items() if v is not None}
        )

    def run(self, *args, code=0, **options):
        played = self.play.result(self.start(*args, **options))
        assert played.code == code, played.output
        return played

    def versions(self, *names):
        return {running_version(self.directory / name / "current") for name in names or self.hosts}

    def builders(self):
        """The hosts that compiled, in order."""
        lines = self.gate.arrivals.read_text().splitlines()
        return [line.partition("/store/")[0].rpartition("/")[2] for line in lines]


@pytest.fixture
def fleet(directory, play):
    return Fleet(directory, play)
