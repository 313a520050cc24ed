# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the steps of the playbooks erlmcp.beam.lock and erlmcp.beam.bundle, and of obtaining a runtime."""

from __future__ import annotations

from ..module_utils._host.change import Result
from ..plugin_utils._fleet import obtaining
from ..plugin_utils._locking import bundling, lock, requests
from ..plugin_utils._remote import Action, Remote, Variables

_STEPS = {
    "read_host": requests.read_host,
    "plan_lock": lock.plan,
    "write_lock": lock.write,
    "find_artifacts": bundling.look,
    "plan_bundle": bundling.plan,
    "write_bundle": bundling.write,
    "next_install": obtaining.next_install,
    "record": obtaining.record,
    "note_failure": obtaining.note_failure,
}


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        return _STEPS[args["step"]](remote, args)
