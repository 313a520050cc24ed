"""A binary is shared as a compiled build is. And check mode says whether any host can get the version."""

import shutil

import pytest

from ..methods.conftest import seal_of
from ..otp.test_updates import OfferedRevisions
from ..support.ansible import said
from ..support.installs import publish_prebuilt

pytestmark = [pytest.mark.slow, pytest.mark.measured]


def test_a_fleet_downloads_once_and_takes_no_other_mirrors_build(fleet, https, directory):
    def downloads():
        return sum(request.path.endswith(".tar.gz") for request in https.requests)

    publish_prebuilt(https, directory, "25.2.3")
    variables = {"otp_methods": ["cache", "prebuilt"], "otp_prebuilt_url": https.url, "otp_ca_path": https.ca}
    variables.update(otp_source_checksum=None, otp_artifact_cache=None)
    fleet.add("a", "b", "c", "later", "elsewhere")
    assert fleet.run("--limit=a,b,c", variables=variables).count("rescued") == 0
    shutil.rmtree(directory / "controller")
    fleet.run("--limit=c,later", variables=variables)
    assert downloads() == 1 and fleet.versions("a", "b", "c", "later") == {"25.2.3"}
    origins = {(seal["method"], seal["url"]) for seal in (seal_of(directory / name) for name in ("a", "b", "later"))}
    ((method, url),) = origins
    assert method == "prebuilt" and url.startswith("mirror:")
    https.routes.update({f"/mine{path}": body for path, body in https.routes.items()})
    fleet.run("--limit=elsewhere", variables={**variables, "otp_prebuilt_url": f"{https.url}/mine"})
    assert downloads() == 2


def test_a_copy_of_a_package_has_its_backports_and_never_hides_a_newer_revision(play, directory):
    apt = OfferedRevisions(directory)

    def install(name):
        variables = {"otp_version": apt.version, "otp_home": directory / name, "otp_methods": ["cache", "package"]}
        play("erlmcp.beam.install", vars={**variables, "otp_artifact_cache": directory / "cache"}, env=apt.env)
        return {key: seal_of(directory / name)[key] for key in ("method", "url", "revision", "backports")}

    apt.offer("old")
    original = install("a")
    apt.offer()
    assert install("without-sources") == original and original["backports"]
    apt.offer("old", "new")
    assert install("b")["revision"] == apt.new


def test_check_mode_fails_for_what_no_host_can_get(fleet, directory):
    fleet.add("full", otp_build_min_free_mb=10**9)
    fleet.add("roomy")
    assert fleet.run("--check").count("changed") == 2
    missing = {"otp_source_url": (directory / "absent.tar.gz").as_uri(), "otp_methods": ["cache", "package", "source"]}
    refused = fleet.run("--check", variables=missing, code=2)
    assert refused.count("failed") == 2 and "No method can give this OTP" in said(refused)
    assert "absent.tar.gz" in refused.output and not (directory / "roomy").exists()
