"""Every event of a release still reaches a handler, with all its keys, when the real operation runs."""

import json
import sys
import time
from pathlib import Path

import pytest

from ..events.support import Inbox
from ..rollout.conftest import builds, cluster, install  # noqa: F401  # pylint: disable=unused-import
from ..rollout.support import NEW
from ..support import until
from ..support.machine import kill_all
from ..support.otp import stub_source
from .stand_in import FILES, NO_COMPILER

RELEASED = [json.loads(path.read_text())["events"] for path in Path(__file__).parent.glob("*/interface.json")]
TOPICS = {"install": ("otp", "download", "build", "verify"), "sessions": ("session", "tool"), "rollout": ("rollout",)}


@pytest.fixture
def inbox(directory):
    yield Inbox(directory)
    until(lambda: kill_all(directory))


def assert_all_arrived(modules, inbox, home, topics):
    modules("notification", home=str(home), state="resumed", wait=True)
    released = [(name, keys) for events in RELEASED for name, keys in events.items() if name.split(".")[0] in topics]
    # Only a download that stalls has progress. tests/otp/test_fetch.py has one, and checks the event's keys.
    assert released and {name for name, _keys in released} - set(inbox.names()) <= {"download.progress"}
    for name, keys in released:
        for event in inbox.events(name):
            assert set(keys) <= event["data"].keys(), name


def test_no_released_topic_is_left_out():
    released = {name.split(".")[0] for events in RELEASED for name in events}
    assert released == {topic for topics in TOPICS.values() for topic in topics}


def test_the_events_of_an_install(modules, inbox, home, directory):
    inbox.register(home)
    source = stub_source(directory, "27.1", files=FILES)
    modules.fails("otp_fetch", version="27.1", url=source.path.as_uri(), checksum="sha256:" + "0" * 64)
    modules("otp_fetch", version="27.1", url=source.path.as_uri(), checksum=source.checksum)
    modules.fails("otp_build", version="27.2", src=stub_source(directory, "27.2", make="false").path)
    tree = modules("otp_build", version="27.1", src=source.path, build_env=NO_COMPILER)["tree"]
    modules("otp_switch", version="27.1")
    modules.fails("otp_verify", path=tree, version="27.3")
    modules("otp_attempt", version="27.1", state="absent")
    assert_all_arrived(modules, inbox, home, TOPICS["install"])


def test_the_events_of_sessions_and_tools(modules, inbox, home):
    inbox.register(home)
    modules("session_backend", id="a", timeout_ms="infinity")
    modules("session_backend", id="a", timeout_ms="infinity", metadata={"n": 1})
    hungry = [sys.executable, "-c", "import time; kept = b'x' * 85_000_000; time.sleep(600)"]
    modules("session_tool", session="a", name="hungry", argv=hungry, memory_limit="100M")
    inbox.wait_for("tool.memory_warning")
    modules("session_backend", id="a", state="absent")
    modules("session_backend", id="b", timeout_ms=1)
    time.sleep(0.01)
    modules("session_backend", id="b", state="absent")
    assert_all_arrived(modules, inbox, home, TOPICS["sessions"])


@pytest.mark.slow
def test_the_events_of_a_rollout(modules, inbox, cluster):  # noqa: F811
    (node,) = cluster.add("a")
    inbox.register(node.home, events=["rollout.*"])
    (node.directory / "fail-health").touch()  # So the way back fails too.
    cluster.roll(NEW, fails=True, otp_rollout_timeout=3)
    (node.directory / "fail-health").unlink()
    cluster.roll(NEW, fails=True)  # This only finishes the rollback.
    cluster.roll(NEW)
    assert_all_arrived(modules, inbox, node.home, TOPICS["rollout"])
