"""FIRST_PHASE=VERIFY by hand: the verify step alone, on a trial that a sweep has kept."""

import os
import re
import shlex

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host.crash import crash_point

from .test_comparison import CRASH_TEST, shell
from .test_orchestrator import failure
from .test_playbooks import write


def by_hand(report):
    """The settings in the report's first line `verify again`."""
    return dict(word.split("=", 1) for word in shlex.split(re.search(r"^verify again: (.*)", report, re.M)[1])[:2])


def test_a_kept_trial_is_verified_as_the_crash_left_it_and_nothing_is_run(planted, directory, monkeypatch):
    def run(work):
        (work / "draft").touch()
        (work / "link").symlink_to(work / "draft")
        crash_point("drafted")

    def spoil(work, point):
        (work / "draft").unlink()
        assert not point.crashed

    def corrected(work, point):
        assert (work / "link").exists() and (point.label, point.passed, point.exit_code) == (
            "drafted",
            ("drafted",),
            -9,
        )
        (work / "draft").unlink()

    settings = by_hand(failure(planted.run(run), spoil))
    sweep = planted.run(lambda _work: (directory / "ran").touch())
    monkeypatch.setenv("FIRST_PHASE", settings["FIRST_PHASE"])
    assert "Set FIRST_WORK_DIR" in failure(sweep, corrected)
    monkeypatch.setenv("FIRST_WORK_DIR", settings["FIRST_WORK_DIR"])
    assert "assert not point.crashed" in failure(sweep, spoil)
    assert [outcome.label for outcome in sweep.verify(corrected).outcomes] == ["drafted"]
    assert "needs a verify step" in failure(sweep, None) and not (directory / "ran").exists()

    (root,) = (directory / "artifacts").iterdir()
    (name,) = os.listdir(root)
    monkeypatch.setenv("FIRST_WORK_DIR", str(root.rename(directory / "moved") / name / "snapshot"))
    assert f"back to {root}" in failure(sweep, corrected)


@pytest.mark.slow
@pytest.mark.compat
def test_the_playbook_verifies_a_kept_trial_again(play, directory):
    write(directory / "site.yml", shell("Write", "echo yes | tee file"))
    write(directory / "verify.yml", {"assert": {"that": "not crash_test_point.crashed"}})
    options = {"run": "site.yml", "verify": "verify.yml", "artifacts": "kept", "only": "after"}
    variables = {f"crash_test_{name}": value for name, value in options.items()}
    settings = by_hand(play.fails(CRASH_TEST, vars=variables).output)
    write(directory / "site.yml", {"fail": {}})
    write(directory / "verify.yml", shell("Check", "test -e file -a {{ crash_test_point.label }} = after:Write"))
    assert "1 trials passed, 0 failed" in play(CRASH_TEST, vars=variables, env=settings).output
