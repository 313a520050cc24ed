"""An adoption that 2.0.0 left in any phase is finished. record_adoption.py made the records, with that release's code.

The packages and trees of a phase cannot be committed. So today's code brings a host to the same point, and its
records are then replaced by the recorded ones.
"""

import json
from pathlib import Path

import pytest

from ..adoption.chat import BROKEN, OURS, chat_hosts
from .record_adoption import COMMANDS, PHASES, RECORDS, stored_on

RECORDED = json.loads((Path(__file__).parent / "2.0.0/adoption.json").read_text())
IN_CI = "removed"


def marked(phase):
    return pytest.param(phase, marks=pytest.mark.slow if phase == IN_CI else pytest.mark.extended)


@pytest.mark.parametrize("phase", map(marked, RECORDED))
def test_an_adoption_is_finished_from_each_phase(directory, play, phase):
    recorded, (version, point) = RECORDED[phase], PHASES[phase]
    with chat_hosts(directory, play)() as host:
        host.install()
        host.roll(version, kill_at=point, **COMMANDS)
        today = stored_on(host)
        assert today["records"].keys() == recorded["records"].keys() <= set(RECORDS)
        for name, text in recorded["records"].items():
            for then, now in zip(recorded["trees"], today["trees"]):  # The copy is named after Debian's revision.
                text = text.replace(then, now)
            host.sh(f"cat > /opt/erlmcp/{name}", input=text)
        host.sh("rm -rf /opt/erlmcp/run/rollout-turn")
        output = host.roll(version, fails=version == BROKEN, **COMMANDS)
        host.assert_adopted(host.debians if version == BROKEN else OURS)
        host.sh("test ! -e /run/drained")
        assert json.loads(recorded["records"].get("rollout.json", "{}")).get("cause", "") in output
        assert '"unit": "chat.service"' in host.sh("cat /opt/erlmcp/service.json")
