"""A relink, its rollback and its undoing, with a kill or a power cut at each point."""

import os

import pytest

from ..support import need, sh
from .projects import NEW, OLD, stand_ins
from .shop import Shop

# The switch of the home's links has sweeps of its own. A rollback and an undoing begin as a relink does.
POINTS = {
    "relink": r"^(relink|rollout:(renamed|remove)|current:done|service:(drain-done|restart|resume-done))",
    "rollback": r"^(relink-back|relink-old|relinks:remove|rollout:remove|history:done|service:restart$)",
    "undo": r"^(relink:|relink-old|relinks:remove|rollout:remove|current:done|history:done|service:restart$)",
}


def case(kind, fault, story, mark=pytest.mark.extended):
    return pytest.param(kind, fault, story, marks=mark)


@pytest.mark.parametrize(
    ("kind", "fault", "story"),
    [
        case("mix", "power", "relink", pytest.mark.slow),
        case("relx", "kill", "relink"),
        case("mix-bare", "power_data", "relink"),
        case("relx", "power", "rollback"),
        case("mix-bare", "kill", "rollback"),
        case("mix", "kill", "undo"),
        case("relx-bare", "power", "undo"),
    ],
)
def test_the_release_always_boots_and_the_next_run_finishes(first, directory, request, kind, fault, story):
    need("setpriv", root=True)
    stand_ins()
    is_sampled = request.node.get_closest_marker("slow") and os.environ.get("CRASH_POINTS") != "all"
    version = OLD if story == "undo" and "-" in kind else NEW
    options = {"relink": "undo", "allow_downgrade": True} if story == "undo" else {}
    options["timeout"] = 5 if story == "rollback" else 60
    ends_on = NEW if story == "relink" else OLD

    def setup(work):
        for path in (work, *work.parents[:2]):  # The release's user must reach it.
            path.chmod(path.stat().st_mode | 0o011)
        shop = Shop(work, kind).create()
        if story == "undo":
            shop.start()
            assert shop.roll()["outcome"] == "upgraded"
            shop.stop()
        if story == "rollback":
            shop.fails_on(NEW)

    def run(work):
        shop = Shop(work, kind)
        shop.start()
        result = shop.roll(version, **options)
        assert result.get("error") == ("rolled_back" if story == "rollback" else None), result

    def verify(work, _point):
        shop = Shop(work, kind)
        shop.stop()
        try:
            is_in_a_turn, booted = (shop.home / "rollout.json").exists(), shop.start()
            assert booted in (OLD, NEW) or (is_in_a_turn and story != "relink")
            result = shop.roll(version, **options)
            assert result.get("error") == ("rolled_back" if story == "rollback" else None), result
            assert shop.runs() == ends_on and not (shop.home / "rollout.json").exists()
            shop.deploy("as-deployed")
            deployed, now = shop.files("as-deployed"), shop.files()
            changed = [name for name in deployed if now[name] != deployed[name]]
            assert changed == ([shop.switched] if story == "relink" else [])
            assert len(shop.relinks()) == (story == "relink") and not list(shop.root.glob("releases/.erlmcp*"))
            assert bool(shop.module("otp_info")["rolled_back"]) == (story != "relink")
        finally:
            shop.stop()
            sh("rm", "-rf", work / "as-deployed")

    sweep = first(fault=fault, only=POINTS[story], sample=3 if is_sampled else None, artifacts=directory / "artifacts")
    report = sweep.setup(setup, once=True).run(run).verify(verify)
    assert ("relink-back:renamed" if story == "rollback" else "relink:renamed") in {one.label for one in report.points}
