"""Which releases `patch` counts on a relink for, and what the audit says of one. No process is started."""

import dataclasses

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.model.reports import Origin
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit import fixes
from ansible_collections.erlmcp.beam.plugins.plugin_utils._audit.inventory import Dependents, Managed, Relinked

from ..audit.test_reports import OLDER_ONES, UNSCORED, host, runtime, shown


@pytest.fixture
def audited(audit):
    return lambda found: audit(found, ignore=[UNSCORED, *OLDER_ONES])


@pytest.mark.parametrize(
    ("active", "bundled", "container", "versions"),
    [
        (None, "28.0", False, ["28.0"]),
        ("28.2", "28.0", False, ["28.0", "28.2"]),
        ("27.3", "28.0", False, ["27.3"]),
        (None, "28.0", True, None),
    ],
)
def test_a_bundled_release_shares_the_fix_of_a_home_of_its_major(audited, active, bundled, container, versions):
    found = host("a", active and runtime(active), running=[runtime(bundled, Origin.RELEASE)], container=container)
    (one,) = audited(found).hosts
    assert [case.versions for case in fixes.cases(one, relinks=True)] == ([versions] if versions else [])
    assert [case.versions for case in fixes.cases(one)] == ([[active]] if active else [])
    assert ("otp_rollout_relink=true" in shown(audited(found))) == ("28.0" in (versions or ()))


@pytest.mark.parametrize(
    ("running", "in_unit", "has_restart", "is_relinked"),
    [(False, True, False, True), (True, False, True, True), (True, False, False, False), (False, False, True, False)],
)
def test_a_release_that_no_turn_would_reach_still_objects(audited, running, in_unit, has_restart, is_relinked):
    release = {
        "root": "/srv/shop",
        "applications": {"ssh": "5.3"},
        "ours": True,
        "running": running,
        "in_unit": in_unit,
    }
    found = dataclasses.replace(host("a", runtime()), dependents=Dependents(releases=[release]))
    found.trees = [Managed("/h/store/28.0-0123abcd000000", "28.0", "source", *[None] * 5, active=True)]
    result = audited(found)
    (case,) = fixes.cases(result.hosts[0], relinks=True, has_restart=has_restart)
    assert bool(fixes.candidates(result.assessor(case.host), [case.situation]).fixes) == is_relinked


def test_a_relinked_release_is_not_left_behind_by_a_run_without_the_variable(audited):
    result = audited(dataclasses.replace(host("a", runtime()), relinks=[Relinked("/srv/shop", "28.0", True)]))
    (without,), (with_it,) = (fixes.cases(result.hosts[0], relinks) for relinks in (False, True))
    assessor = result.assessor(result.hosts[0])
    assert "otp_rollout_relink=true to relink it again" in fixes.candidates(assessor, [without.situation]).why_none
    assert fixes.candidates(assessor, [with_it.situation]).fixes[0].version == "28.2"


def test_a_release_that_cannot_boot_fails_a_host_whose_runtime_passes(audited):
    passing = host("a", dataclasses.replace(runtime("28.2"), applications={"kernel": "10.4", "ssh": "5.3.4"}))
    result = audited(dataclasses.replace(passing, relinks=[Relinked("/srv/shop", None, False)]))
    assert result.hosts[0].fails_without_packages and not audited(passing).hosts[0].fails_without_packages
    assert "With a release that cannot boot: 1." in shown(result) and "/srv/shop cannot boot" in shown(result)
