"""Record what a release stores during an adoption, on a disposable host. record.py runs this.

Each phase starts from a fresh host, whose rollout is killed at one point.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from ..adoption.chat import BROKEN, OURS, chat_hosts
from ..support import ansible

# The version that is rolled out, and the point at which the run is killed.
PHASES = {
    "draining": (OURS, "service:drain-done"),
    "stopped": (OURS, "service:stopped"),
    "beside": (OURS, "exchange:beside"),
    "removed": (OURS, "exchange:removed"),
    "exchanged": (OURS, "service:restart"),
    "rolling_back": (BROKEN, "service:restart#2"),
    "finished": (OURS, None),
}
RECORDS = ("rollout.json", "service.json", "provided.json")
COMMANDS = {"otp_rollout_drain": ["touch", "/run/drained"], "otp_rollout_resume": ["rm", "-f", "/run/drained"]}


def stored_on(host):
    """The text of each record, the home's trees and links, and dpkg's entry for the provided package."""
    records = {name: host.sh(f"cat /opt/erlmcp/{name} 2>/dev/null || true") for name in RECORDS}
    return {
        "records": {name: text for name, text in records.items() if text},
        "trees": host.sh("ls /opt/erlmcp/store").split(),
        "current": host.sh("readlink /opt/erlmcp/current").strip(),
        "package": host.sh("dpkg-query --status erlmcp-erlang 2>/dev/null || true"),
    }


def main(checkout, release):
    ansible.COLLECTIONS = checkout / ".work/collections"
    work = Path(tempfile.mkdtemp(prefix="erlmcp-golden-"))
    work.chmod(0o755)
    booted, found = chat_hosts(work, ansible.Playbooks(work)), {}
    for number, (phase, (version, point)) in enumerate(PHASES.items()):
        with booted(str(number)) as host:  # Podman needs a short path.
            host.install()
            host.roll(version, kill_at=point, **COMMANDS)
            found[phase] = stored_on(host)
    (Path(__file__).parent / release / "adoption.json").write_text(json.dumps(found, indent=1) + "\n")
    shutil.rmtree(work)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2])
