"""The playbooks `lock` and `bundle`, crashed."""

import shutil

import pytest
from ansible_collections.erlmcp.beam.plugins.plugin_utils._lockfile import file
from ansible_collections.erlmcp.beam.plugins.plugin_utils._lockfile.bundle import Bundle

from ..crash.conftest import sweep  # noqa: F401  # pylint: disable=unused-import
from ..support.ansible import Playbooks
from ..support.otp import running_version, stub_source
from .conftest import BUNDLE, INSTALL, LOCK

FAULTS = [pytest.param("kill", marks=pytest.mark.slow), pytest.param("power", marks=pytest.mark.extended)]


@pytest.fixture
def run(directory):
    """run(work, playbook, version) has all that it writes in `work`."""
    sources = {version: stub_source(directory, version) for version in ("25.1", "25.2.3")}

    def run(work, playbook, version, **more):
        places = {"otp_home": work / "home", "otp_lock_file": work / "site/otp.lock", "otp_audit_sources": ["shipped"]}
        places["otp_lock_prune"] = True
        variables = sources[version].vars(**{**places, **more})
        Playbooks(directory)(playbook, vars=variables, env={"XDG_CACHE_HOME": work / "cache"})

    return run


def versions(path):
    return [entry.version for entry in file.read(path).runtimes.values()]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_lock_file_is_the_old_or_the_new_one_and_has_its_artifact(sweep, run, fault):  # noqa: F811
    def verify(work, _point):
        (version,) = versions(work / "site/otp.lock")
        run(work, INSTALL, version, otp_home=work / "another", otp_methods=["cache"])
        assert running_version(work / "another/current") == version
        run(work, LOCK, "25.2.3")
        assert versions(work / "site/otp.lock") == ["25.2.3"] and not (work / "home/current").exists()
        assert [path.name for path in (work / "site").iterdir()] == ["otp.lock"]

    crashed = sweep(2, fault)(only="^(lock|cache)[:-]").setup(lambda work: run(work, LOCK, "25.1"), once=True)
    crashed.run(lambda work: run(work, LOCK, "25.2.3")).verify(verify)


@pytest.mark.extended
@pytest.mark.parametrize("fault", ["kill", "power"])
def test_a_bundle_is_the_old_one_the_new_one_or_none(sweep, run, fault):  # noqa: F811
    def bundle(work, version):
        run(work, BUNDLE, version, otp_bundle=work / "out/bundle")

    def setup(work):
        run(work, LOCK, "25.1")
        bundle(work, "25.1")
        run(work, LOCK, "25.2.3")
        shutil.rmtree(work / "home")

    def verify(work, _point):
        if (work / "out/bundle").exists():
            Bundle(work / "out/bundle").check()
        bundle(work, "25.2.3")
        Bundle(work / "out/bundle").check()
        assert versions(work / "out/bundle/otp.lock") == ["25.2.3"]
        assert [path.name for path in (work / "out").iterdir()] == ["bundle"]

    sweep(2, fault)(only="^bundle[:-]").setup(setup, once=True).run(lambda work: bundle(work, "25.2.3")).verify(verify)
