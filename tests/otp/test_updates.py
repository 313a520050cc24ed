"""A newer revision of the same version, and the warning about advisories."""

import json

import pytest

from ..support import need, sh
from ..support.ansible import said, warnings_of
from ..support.conda import stand_in_conda
from ..support.otp import _private_apt, kept, running_version, stub_source

PACKAGES = ["erlang-base", "erlang-crypto", "erlang-ssl", "erlang-public-key", "erlang-asn1"]


def two_revisions():
    """Debian's own packages, in the oldest and the newest revision that its sources offer."""
    need("apt-get", "dpkg-scanpackages")

    def make(directory):
        apt = _private_apt(directory / "apt")
        offered = sh("apt-cache", *apt[2:], "madison", "erlang-base").splitlines()
        revisions = [row.split("|")[1].strip() for row in offered if row.endswith("Packages")]
        for name, revision in (("new", revisions[0]), ("old", revisions[-1])):
            (directory / name).mkdir()
            sh(*apt, "download", *(f"{package}={revision}" for package in PACKAGES), cwd=directory / name)
            (directory / name / "Packages").write_text(sh("dpkg-scanpackages", ".", cwd=directory / name))
        (directory / "revisions").write_text(f"{revisions[-1]} {revisions[0]}")

    made = kept("two-revisions", make)
    old, new = (made / "revisions").read_text().split()
    if old == new:
        pytest.skip("the machine's apt sources offer only one revision of Erlang")
    return made, old, new


class OfferedRevisions:
    """An apt of a test's own, for hosts that get `env`. offer("old", "new") says which revisions it has."""

    def __init__(self, directory):
        self.directory, self.env = directory, {"APT_CONFIG": directory / "apt.conf"}
        self.repositories, self.old, self.new = two_revisions()
        self.version = self.old.partition(":")[2].partition("+")[0]
        (directory / "lists/partial").mkdir(parents=True)
        (directory / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{directory}/sources.list"; Dir::Etc::SourceParts "-"; Dir::Etc::Parts "-";'
            f'Dir::State::Lists "{directory}/lists"; Dir::Cache "{directory}/lists"; APT::Sandbox::User "root";\n'
        )

    def offer(self, *names):
        lines = (f"deb [trusted=yes] copy:{self.repositories}/{name} ./\n" for name in names)
        (self.directory / "sources.list").write_text("".join(lines))
        sh("env", f"APT_CONFIG={self.directory}/apt.conf", "apt-get", "update")


@pytest.mark.slow
@pytest.mark.measured
def test_latest_takes_a_newer_package_revision_and_present_and_audit_mention_it(role, play, modules, home, directory):
    apt = OfferedRevisions(directory)
    version, old, new, env, offer = apt.version, apt.old, apt.new, apt.env, apt.offer

    def seal(link):
        return json.loads((home / link / ".erlmcp/install.json").read_text())

    offer("old")
    modules("otp_unpack", version=version, method="package", _env=env)
    assert "apt offers" not in warnings_of(modules("otp_attempt", version=version, _env=env))
    offer("old", "new")
    present = modules("otp_attempt", version=version, _env=env)
    assert not present["changed"] and f"installed as {old}, and apt offers {new}" in warnings_of(present)
    audit = {"otp_home": home, "otp_audit_sources": ["shipped"], "otp_audit_fail_on": "never"}
    assert new in play.result(play.start("erlmcp.beam.audit", vars=audit, env=env)).output

    role({"otp_version": version, "otp_state": "latest"}, env=env)
    assert (seal("current")["revision"], seal("previous")["revision"]) == (new, old)
    assert set(seal("previous")["backports"]) < set(seal("current")["backports"])
    assert not modules("otp_attempt", version=version, update=["package"], _env=env)["changed"]
    modules("otp_switch", version="previous")
    assert seal("current")["revision"] == old and running_version(home / "current") == version
    again = modules("otp_attempt", version=version, update=["package"], _env=env)
    assert (again["status"], seal("current")["revision"]) == ("installed", new)


def test_a_newer_conda_build_is_taken_beside_the_old(modules, home, directory):
    env = {"PATH": f"{stand_in_conda(directory / 'bin', 'h9_1')}:/usr/bin:/bin"}
    request = {"version": "28.5", "_env": env}
    old = modules("otp_unpack", **request, method="conda")["tree"]
    assert modules("otp_attempt", **request, update=["conda"])["status"] == "installed"
    stand_in_conda(directory / "bin", "h1_10")
    assert modules("otp_attempt", **request)["status"] == "installed"
    begun = modules("otp_attempt", **request, update=["conda"])
    assert (begun["status"], begun["method"]) == ("installing", "conda")
    modules("otp_unpack", **request, method="conda", attempt=begun["attempt"])
    modules("otp_attempt", state="committed", attempt=begun["attempt"])
    assert str((home / "previous").resolve()) == old != str((home / "current").resolve())
    offline = modules.fails("otp_attempt", version="28.5", update=["conda"], _env={"PATH": "/nowhere", "MAMBA_EXE": ""})
    assert "Cannot tell whether conda" in offline["msg"]


@pytest.mark.slow
@pytest.mark.measured
def test_an_install_with_serious_advisories_warns_once_unless_that_is_off(play, directory):
    hosts = {name: {"ansible_connection": "local", "otp_home": directory / name} for name in "ab"}
    variables = stub_source(directory, "28.3.1").vars()
    off = play("erlmcp.beam.install", "--check", hosts=hosts, vars={**variables, "otp_warn_advisories": False})
    assert "advisories" not in off.output
    output = said(play("erlmcp.beam.install", hosts=hosts, vars=variables))
    assert output.count("otp_warn_advisories: false") == 1 and "OTP 28.3.1 has " in output and " 28.5" in output
