import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from .support import COLLECTIONS, WORK
from .support.ansible import Modules, Playbooks
from .support.https import Server

sys.path.insert(0, str(COLLECTIONS))
sys.pycache_prefix, sys.dont_write_bytecode = str(WORK / "pycache"), False
pytest_plugins = [
    "ansible_collections.erlmcp.beam.plugins.pytest.first",
    "tests.support.installs",
    "tests.support.machine",
]

# Under nohup, children would inherit the ignoring of a signal that tests send them. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda _number, _frame: None)


@pytest.fixture
def directory():
    """A scratch directory that other users can enter, with a path short enough for sockets."""
    path = Path(tempfile.mkdtemp(prefix="eb-")).resolve()
    path.chmod(0o755)
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture
def home(directory):
    return directory / "home"


@pytest.fixture
def modules(directory, home):
    return Modules(directory, home)


@pytest.fixture
def play(directory):
    return Playbooks(directory)


@pytest.fixture
def https(directory):
    with Server(directory / "tls") as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"With CI=true a skip fails: {report.longrepr[2]}"
    return report
