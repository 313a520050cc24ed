"""Crash sweeps: no acknowledged session is lost, and an event comes if and only if its change was made."""

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._events import outbox
from ansible_collections.erlmcp.beam.plugins.module_utils._host.holds import held_versions
from ansible_collections.erlmcp.beam.plugins.module_utils._sessions import lifecycle
from ansible_collections.erlmcp.beam.plugins.pytest.first import crash_point

from ..events.support import FAULTS, Inbox
from ..support import need
from .support import VERSION, Sessions


def seed(work):
    (work / f"home/otp-{VERSION}/bin").mkdir(parents=True)
    (work / f"home/otp-{VERSION}/bin/erl").touch()
    Inbox(work).register(work / "home", wait=True)


@pytest.mark.parametrize("fault", FAULTS)
def test_sessions_holds_and_their_events(first, fault):
    need(root=fault.startswith("power"))

    def run(work):
        sessions = Sessions(work / "home", {})
        sessions.put("kept", "cancelled", otp_version=VERSION)
        crash_point("stored")
        lifecycle.cancel(sessions.host, ["cancelled"])
        crash_point("cancelled")

    def verify(work, point):
        sessions = Sessions(work / "home", {})
        found = sessions.ids()
        assert found in ([], ["kept"], ["cancelled", "kept"])
        if "stored" in point.passed or not point.crashed:
            assert "kept" in found
        if "cancelled" in point.passed or not point.crashed:
            assert found == ["kept"]
        assert not found or held_versions(sessions.home) == {VERSION}

        lifecycle.sweep(sessions.host)
        assert outbox.await_handlers(sessions.home, 120)
        told = {(event["name"], event["data"]["session"], event["id"]) for event in Inbox(work).events()}
        due = [("session.created", id) for id in ("cancelled", "kept") if found]
        assert sorted(each[:2] for each in told) == [("session.cancelled", "cancelled")] * (found == ["kept"]) + due
        assert sessions.page()["holds"] == ({VERSION: len(found)} if found else {})

    first(fault=fault, disk_mb=32).setup(seed).run(run).verify(verify)
