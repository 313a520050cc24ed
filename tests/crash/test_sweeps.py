"""Invariants 1, 2, 3 and 7 at the points inside our modules."""

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._host import durable

from ..support import need
from . import counts, quick
from .operations import OPERATIONS

FAULTS = ["kill", "kill_worker", "error", "power"]


def case(name, fault):
    """`make slow` has time for one fault in each operation, and a power cut leaves the least. `make crash` runs all."""
    later = pytest.mark.slow if fault == "power" else pytest.mark.extended
    return pytest.param(name, fault, marks=() if name == "upgrade" else later)


@pytest.mark.parametrize(("name", "fault"), [case(name, fault) for name in OPERATIONS for fault in FAULTS])
def test_inner_points(sweep, directory, name, fault):
    quick.preload()
    operation = OPERATIONS[name](directory)
    with operation.servers:
        report = sweep(6, fault).setup(operation.setup, once=True).run(operation.run).verify(operation.verify)
    counts.note("Inside the modules", name, report)


@pytest.mark.slow
def test_a_second_crash_during_recovery(sweep, directory):
    quick.preload()
    operation = OPERATIONS["upgrade"](directory)
    twice = sweep(6, "kill")(recovery_crashes=1).setup(operation.setup, once=True)
    report = twice.run(operation.run).verify(operation.verify)
    counts.note("With a second kill", "upgrade", report)
    assert any(outcome.again and outcome.again.number for outcome in report.outcomes)


def test_the_sweep_finds_an_install_that_skips_its_sync(planted, directory, monkeypatch):
    """The checks above can fail: the same sweep, with one sync taken out of the real code."""
    need(root=True)
    quick.preload()
    monkeypatch.setattr(durable, "sync_tree", lambda _path, _what: None)
    operation = OPERATIONS["install"](directory)
    sweep = planted(fault="power", only="current:done").setup(operation.setup).run(operation.run)
    with pytest.raises(pytest.fail.Exception, match=r"(?s)verify_failed: localhost \d+ current:done.*whole_or_absent"):
        sweep.verify(operation.verify)
