import os

import pytest

from ..support import processes_of, until
from ..support.otp import stub_source


@pytest.fixture
def source(folder):
    return stub_source(folder)


@pytest.fixture
def install(folder, modules):
    """install("25.1") compiles a stub source with the modules alone, and makes it the active one."""

    def install(version="25.2.3", activate=True, **hooks):
        result = modules("otp_build", version=version, src=stub_source(folder, version, **hooks).path)
        return modules("otp_switch", version=version) if activate else result

    return install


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


def other_user():
    return None if os.geteuid() else "nobody"
