import pytest
import yaml

from ..fleet.conftest import fleet  # noqa: F401  # pylint: disable=unused-import

LOCK, BUNDLE, INSTALL = "erlmcp.beam.lock", "erlmcp.beam.bundle", "erlmcp.beam.install"


def entries(path, section="runtimes"):
    return yaml.safe_load(path.read_text()).get(section, [])


def digest_of(modules, home):
    return modules("otp_info", home=str(home))["digest"]


@pytest.fixture
def locking(fleet, play, directory):  # noqa: F811
    """locking(playbook) runs it on the fleet, with otp.lock in the working directory. `fails=True` if it must."""

    def run(playbook, *args, fails=False, **more):
        variables = {**fleet.source.vars(otp_methods=["cache", "source"]), "otp_lock_file": "otp.lock", **more}
        return (play.fails if fails else play)(playbook, *args, hosts=fleet.hosts, vars=variables)

    run.path = directory / "otp.lock"
    return run
