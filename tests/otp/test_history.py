"""What a home remembers of earlier switches."""

import dataclasses
import json

import pytest
from ansible_collections.erlmcp.beam.plugins.module_utils._core import plan as plans
from ansible_collections.erlmcp.beam.plugins.module_utils._core.errors import BeamError
from ansible_collections.erlmcp.beam.plugins.module_utils._core.intent import Actor
from ansible_collections.erlmcp.beam.plugins.module_utils._core.rollout_record import Phase
from ansible_collections.erlmcp.beam.plugins.module_utils._core.store import History, Release, read_history
from ansible_collections.erlmcp.beam.plugins.module_utils._core.tree import Seal, Tree
from ansible_collections.erlmcp.beam.plugins.module_utils._host.home import Home
from ansible_collections.erlmcp.beam.plugins.module_utils._otp.store.state import note_rollback

from .test_plan import COPY, NEW, OLD, V28, host, tree, under_way, use


def having(*trees):
    return History(tuple(Release(one.version) for one in trees))


def history_after(intent, observed):
    changes = plans.plan(intent, observed).in_home
    remembered = [one for one in changes if isinstance(one, plans.Remember)]
    assert [one for one in changes if isinstance(one, (plans.Remember, plans.Switch))][: len(remembered)] == remembered
    return remembered[0].history if remembered else observed.history


ROLLBACKS = {
    # name: what is asked, what is there, and the trees that are then on record
    "the role going back": (use(OLD, allow_downgrade=True), host(NEW, OLD), [NEW]),
    "a rollout going back": (use(OLD, Actor.ROLLOUT, allow_downgrade=True), host(NEW, OLD), [NEW]),
    "otp_switch going back": (use(OLD, Actor.SWITCH), host(NEW, history=having(V28)), [V28, NEW]),
    "a rollout's own rollback": (use(OLD, Actor.RECORDED), host(NEW, OLD), []),
    "an upgrade": (use(NEW), host(OLD, history=having(V28)), [V28]),
    "an install beside": (use(NEW, activate=False), host(OLD, history=having(NEW)), [NEW]),
    "a repair": (use(COPY), host(OLD), []),
    **{
        f"trying it again, as {actor.name}": (use(NEW, actor), host(OLD, history=having(NEW, V28)), [V28])
        for actor in Actor
    },
    "keeping it, after a rollback that was killed": (use(NEW), host(NEW, history=having(NEW)), []),
    "keeping it, after a release went back from it": (use(NEW), host(NEW, history=having(NEW), relinks=True), [NEW]),
}


@pytest.mark.parametrize("case", ROLLBACKS)
def test_a_rollback_is_recorded_before_the_links_move(case):
    intent, observed, expected = ROLLBACKS[case]
    assert history_after(intent, observed).rolled_back == having(*expected).rolled_back


@pytest.mark.parametrize(
    ("method", "target", "active", "expected"),
    [("package", OLD, COPY, [("27.3.4", "1+deb13u10")]), ("package", COPY, OLD, []), ("conda", OLD, COPY, [])],
)
def test_a_packages_revision_can_be_rolled_back_too(method, target, active, expected):
    observed, revisions = host(active, target), {OLD: "1+deb13u9", COPY: "1+deb13u10"}
    seals = {one: Seal(one.version, {}, "", False, method, revision=revisions[one]) for one in revisions}
    after = history_after(use(target, Actor.SWITCH), dataclasses.replace(observed, seals=seals))
    assert list(after.rolled_back) == expected


def locked(active, *marked, **more):
    return host(active, history=History(locked=frozenset(one.path.name for one in marked)), **more)


UNSET, EMPTY, LOCKED = {"defaulted": ["lock_file"], "locked": False}, {"locked": False}, {"locked": True}
FORWARDS, BACK = {"rollout": under_way(Phase.SWITCHING)}, {"rollout": under_way(Phase.ROLLING_BACK)}
LOCKS = {
    # name: what is asked, what is there, and the trees that are then on record as locked, or None for a refusal
    "a first install from a lock": (use(NEW, **LOCKED), locked(None), {NEW}),
    "a locked upgrade": (use(NEW, **LOCKED), locked(OLD, OLD), {OLD, NEW}),
    "nothing to do, and no record yet": (use(OLD, **LOCKED), locked(OLD), set()),
    "no lock": (use(NEW, **UNSET), locked(OLD, OLD), None),
    "no lock, in a rollout": (use(NEW, Actor.ROLLOUT, **UNSET), locked(OLD, OLD), None),
    "no lock, and nothing to do": (use(OLD, **UNSET), locked(OLD, OLD), {OLD}),
    "no lock, and a repair": (use(COPY, **UNSET), locked(OLD, OLD), {OLD, COPY}),
    "no lock, and no switch": (use(NEW, activate=False, **UNSET), locked(OLD, OLD), {OLD}),
    "no lock, and none before": (use(NEW, **UNSET), locked(OLD, NEW), set()),
    "an empty value": (use(NEW, **EMPTY), locked(OLD, OLD, NEW), {OLD}),
    "an empty value, and nothing else to do": (use(OLD, **EMPTY), locked(OLD, OLD), set()),
    "otp_switch": (use(NEW, Actor.SWITCH), locked(OLD, OLD), {OLD, NEW}),
    "a locked turn": (use(NEW, Actor.RECORDED, **LOCKED), locked(OLD, **FORWARDS), {NEW}),
    "its rollback": (use(OLD, Actor.RECORDED, **LOCKED), locked(NEW, NEW, **BACK), {NEW}),
    "the rollback of a turn with an empty value": (use(OLD, Actor.RECORDED, **EMPTY), locked(NEW, OLD, **BACK), {OLD}),
    "finishing another run's turn": (use(NEW, Actor.RECORDED), locked(NEW, NEW, **FORWARDS), {NEW}),
    "a tree that has been removed": (use(NEW, **LOCKED), locked(OLD, tree("1.0")), {NEW}),
}


@pytest.mark.parametrize("case", LOCKS)
def test_a_run_with_no_lock_does_not_switch_a_locked_host(case):
    intent, observed, expected = LOCKS[case]
    if expected is not None:
        assert history_after(intent, observed).locked == {one.path.name for one in expected}
        return
    with pytest.raises(BeamError, match="group_vars beside site") as refusal:
        plans.plan(intent, observed)
    assert refusal.value.code == "not_chosen"


def test_the_list_is_bounded_and_keeps_the_latest(home):
    for number in [*range(60), 20]:
        note_rollback(Home.at(str(home)), Tree(home / "store" / tree(f"27.1.{number}").path.name))
    versions = [one.version for one in read_history(Home.at(str(home))).rolled_back]
    assert (len(versions), versions[0], versions[-2:]) == (50, "27.1.10", ["27.1.59", "27.1.20"])


def test_the_record_from_a_rollback_to_a_purge(install, modules, home):
    install("25.1")
    install("25.2.3")
    record = home / "history.json"
    assert modules("otp_switch", version="previous", _check=True)["changed"] and not record.exists()
    modules("otp_switch", version="previous")
    assert modules("otp_info")["rolled_back"] == [{"version": "25.2.3", "revision": None}]
    assert not modules("otp_switch", version="25.1")["changed"]

    text = record.read_text()
    record.write_text(json.dumps({**json.loads(text), "format": 2}))
    assert modules.fails("otp_switch", version="25.2.3")["error"] == "newer_format"
    record.write_text('{"format": 1, "rolled_back": [3]}')
    assert modules("otp_info")["rolled_back"] == []
    record.write_text(text)

    modules("otp_switch", version="25.2.3")
    assert modules("otp_info")["rolled_back"] == []
    modules("otp_attempt", state="purged")
    assert not home.exists()
