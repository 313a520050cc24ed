"""A pytest plugin with the fixture `first`: crash tests of a playbook or a Python function.

Load it with `pytest_plugins = ["ansible_collections.erlmcp.beam.plugins.pytest.first"]`.
See docs/tools/crash-testing.md.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import shlex
import sys
import typing as t

import pytest

from ..module_utils._core.errors import BeamError
from ..module_utils._host.crash import crash_point
from ..plugin_utils._crash.plan import Plan, Step
from ..plugin_utils._crash.report import Report
from ..plugin_utils._crash.sweep import sweep

__all__ = ["First", "crash_point", "first"]

_PASSED = pytest.StashKey[bool]()


class First:
    """Builds a crash test. Every method but `verify` returns a new builder, and `verify` runs the sweep."""

    crash_point = staticmethod(crash_point)

    def __init__(self, plan: Plan, conduct: t.Callable[[Plan], Report]) -> None:
        self._plan, self._conduct = plan, conduct

    def __call__(self, **options: t.Any) -> First:
        """Set options, such as `fault="power"` or `sample=10`."""
        return First(dataclasses.replace(self._plan, **options), self._conduct)

    def setup(self, step: Step, once: bool = False) -> First:
        """Seed the work directory. With `once`, later points get a copy of what the step made."""
        return self(setup=step, setup_once=once)

    def run(self, step: Step) -> First:
        """What to crash: a playbook, or a function of the work directory."""
        return self(run=step)

    def verify(self, step: Step | None = None) -> Report:
        """Sweep, and fail the test unless `step` passes after every crash. A function gets the directory and the point.

        With no step, each crash is followed by a rerun, which must end as a clean run does.
        """
        __tracebackhide__ = True
        return self._conduct(dataclasses.replace(self._plan, verify=step))


@pytest.fixture
def first(request: pytest.FixtureRequest) -> t.Iterator[First]:
    """Crash a playbook or a function at each of its points: `first.run(step).verify(step)`."""
    config, swept = request.config, []
    capture = config.pluginmanager.getplugin("capturemanager")

    def say(text: str) -> None:
        live = capture and config.get_verbosity() > 0
        with capture.global_and_fixture_disabled() if live else contextlib.nullcontext():
            print(text, flush=True)

    def conduct(plan: Plan) -> Report:
        __tracebackhide__ = True
        swept.append(plan)
        say("")
        try:
            report = sweep(plan, shlex.join(["pytest", str(config.cwd_relative_nodeid(request.node.nodeid))]), say)
        except BeamError as error:
            raise pytest.fail.Exception(f"{error.code}: {error.message}", pytrace=False) from None
        say(f"{report.table()}\n{report.summary()}")
        if report.failures:
            pytest.fail(f"{report.summary()}\n\n{report.details()}", pytrace=False)
        return report

    yield First(Plan(), conduct)
    if not swept and request.node.stash.get(_PASSED, False):
        pytest.fail("Nothing was crashed: a crash test runs when .verify(...) is called.", pytrace=False)


@pytest.hookimpl(trylast=True)
def pytest_configure() -> None:
    # pytest-ansible has just installed Ansible's own importer, which refuses a collection that it did not load.
    importlib.reload(sys.modules[__name__.partition(".plugins.")[0]])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> t.Generator[None, object, object]:
    result = yield
    item.stash[_PASSED] = True
    return result
