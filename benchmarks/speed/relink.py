"""What a relink adds to a host's rollout, with a real Mix release under systemd."""

import shutil
import statistics

from tests.relink.projects import REAL_NEW, REAL_OLD
from tests.relink.test_real import shops
from tests.support.ansible import Playbooks

from .bench import timed

ROLLOUT = "erlmcp.beam.rollout"


def relink(bench):
    """Time a rollout that relinks a release with its own ERTS, and one under a release that was rebuilt without.

    Both switch between the same two installed runtimes and restart the same application. The first has the most to
    compare, and the second is the rollout that a user would run instead.
    """
    directory = bench.fresh("relink")
    with shops(directory, Playbooks(directory), ["mix", "mix-bare"]) as fleet:
        fleet.start()
        fleet.run("erlmcp.beam.install", REAL_NEW, otp_activate=False)
        outages = {"mix": [], "mix-bare": []}

        def roll(kind, version, **more):
            limit = f"--limit={fleet.hosts[kind].name}"
            fleet.run(ROLLOUT, version, limit, otp_rollout_service="shop", otp_allow_downgrade=True, **more)

        def measured(kind, **more):
            host = fleet.hosts[kind]
            host.run("sh", "-c", ": > /run/marks")
            marks = {f"otp_rollout_{one}": ["sh", "-c", "date +%s.%N >> /run/marks"] for one in ("drain", "resume")}
            seconds = timed(lambda: roll(kind, REAL_NEW, **marks, **more))
            assert fleet.answer(kind)[0] == "15.2.7"
            drained, resumed = map(float, host.run("cat", "/run/marks").split())
            outages[kind].append(resumed - drained)
            return seconds

        def relinked():
            seconds = measured("mix", otp_rollout_relink=True)
            roll("mix", REAL_OLD, otp_rollout_relink="undo", otp_rollout_drain=[], otp_rollout_resume=[])
            return seconds

        def rebuilt():
            fleet.deploy("mix-bare", REAL_NEW)
            seconds = measured("mix-bare")
            fleet.deploy("mix-bare", REAL_OLD)
            roll("mix-bare", REAL_OLD, otp_rollout_drain=[], otp_rollout_resume=[])
            return seconds

        figures = bench.in_turn(relinked=relinked, rebuilt=rebuilt)
    print(f"Seconds out of service: {outages}")
    shutil.rmtree(directory)
    added = figures["relinked"] - figures["rebuilt"]
    down = {
        "relinked_down": statistics.median(outages["mix"][1:]),
        "rebuilt_down": statistics.median(outages["mix-bare"][1:]),
    }
    return {**figures, **down, "relink_adds": added, "three_seconds": 3.0}
