"""What the rest of the collection relies on: emit, announcing, resume and await_handlers."""

import re
import sys

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._events import outbox
from ansible_collections.erlmcp.beam.plugins.module_utils._host.home import Home

from ..support import ROOT, sh, until
from ..support.ansible import environment
from .support import register, report, until_idle

PRELUDE = """
import os, sys
from ansible_collections.erlmcp.beam.plugins.module_utils._events.outbox import *
home = Home.at(sys.argv[1])
"""
JOBS = """
from ansible_collections.erlmcp.beam.plugins.module_utils._host.jobs import Job
from ansible_collections.erlmcp.beam.plugins.module_utils._host.supervisor import command, supervise
"""


@pytest.fixture
def script(directory, home):
    return lambda text: sh(sys.executable, "-c", PRELUDE + text, home, env=environment(directory)).strip()


def test_with_no_handler_nothing_is_stored(script, home):
    script("""
emit(home, "a", {})
with announcing(home, "a", {}, Proof(home.root)): pass
assert not resume(home) and await_handlers(home, 1)""")
    assert not home.exists()


def test_a_delivery_outlives_the_job_that_caused_it(script, home, directory, inbox):
    inbox.register(home, "until [ -e gate ]; do sleep 0.02; done")
    script(
        JOBS
        + """
def body():
    supervise(command(["true"], os.environ))
    emit(home, "between", {})
    supervise(command(["true"], os.environ))
    os.kill(os.getpid(), 9)
job = Job(home.run_dir / "job")
job.start(body)
assert job.wait(60).state == "crashed"
"""
    )
    (directory / "gate").touch()
    inbox.wait_for("between")
    assert report(home, "inbox")["started"] == 1


@pytest.mark.parametrize("ending", ["os._exit(0)", "raise SystemExit"])
@pytest.mark.parametrize("made", [True, False])
def test_an_event_is_emitted_only_if_its_change_was_made(script, home, directory, inbox, made, ending):
    inbox.register(home)
    script(f"""
with home.lock(), announcing(home, "linked", {{}}, Proof(home.root / "link", "new")):
    os.symlink("new" if {made} else "old", home.root / "link")
    {ending}""")
    killed = ending.startswith("os")
    assert script("print(resume(home, check_mode=True), resume(home), resume(home))") == f"{killed} {killed} False"
    until_idle(directory)
    assert inbox.names() == ["linked"] * made


def test_a_broken_outbox_fails_no_caller_and_does_not_pass_for_delivered(script, home, inbox):
    inbox.register(home, wait=True)
    (home / "events/mailboxes").write_text("in the way")
    script("""
emit(home, "a", {})
with announcing(home, "b", {}, Proof(home.root / "gone", present=False)): pass""")
    with pytest.raises(OSError):
        outbox.await_handlers(Home.at(str(home)), 60)
    (home / "events/mailboxes").unlink()
    assert script("print(await_handlers(home, 60))") == "True"
    assert inbox.names() == ["b"]


def test_without_room_for_its_intent_only_a_removal_goes_ahead(script, home, inbox):
    inbox.register(home)
    (home / "events/intents/.links.json.draft").mkdir(parents=True)
    assert (
        script("""
for name, present in (("added", True), ("removed", False)):
    with contextlib.suppress(OSError), announcing(home, name, {}, Proof(home.root / "link", present=present)):
        print(name)""")
        == "removed"
    )
    inbox.wait_for("removed")


def test_only_marked_handlers_are_awaited(script, home, directory, inbox):
    register(home, "stuck", argv=["sleep", "600"])
    inbox.register(home, "until [ -e gate ]; do sleep 0.02; done", wait=True)
    assert script("emit(home, 'a', {}); print(await_handlers(home, 0.1))") == "False"
    (directory / "gate").touch()
    assert script("print(await_handlers(home, 60))") == "True" and inbox.names() == ["a"]


def test_a_death_is_reported_once_and_not_to_a_run_that_may_be_gone(script, home, directory, inbox):
    inbox.register(home, "until [ -e gate ]; do sleep 0.02; done; echo no such service; exit 1", wait=True)
    orphan = f"""
import threading
emit(home, "a", {{}})
threading.Timer(1, Path("{directory}/gate").touch).start()
print(await_handlers(home, 60))"""
    assert script(orphan) == "False"
    until(lambda: report(home, "inbox")["dead"])
    with pytest.raises(BeamError, match="no such service") as failure:
        outbox.await_handlers(Home.at(str(home)), 60)
    assert failure.value.code == "handler_failed"
    assert outbox.await_handlers(Home.at(str(home)), 60)


def test_the_documented_events_are_those_of_the_code():
    code = "".join(path.read_text() for path in (ROOT / "plugins").rglob("*.py"))
    named = set(re.findall(r'\b(?:emit|announcing|event\.new|claim)\(\s*(?:[\w.]+,\s*)?"([a-z]+\.[a-z_]+)"', code))
    named |= set(re.findall(r'(?:else|name, data =) "((?:session|rollout)\.[a-z_]+)"', code))
    for topic in re.findall(r'\bannounced\(\s*[\w.]+,\s*"([a-z]+)"', code):
        named |= {f"{topic}.{step}" for step in re.findall(r'emit\(home, f"\{topic\}\.([a-z]+)"', code)}
    assert set(re.findall(r"^\| `([a-z]+\.[a-z_]+)`", (ROOT / "docs/reference/events.md").read_text(), re.M)) == named
