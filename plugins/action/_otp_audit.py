"""Private: the steps of the playbooks erlmcp.beam.audit and erlmcp.beam.status."""

from __future__ import annotations

from ..module_utils._host.change import Result
from ..plugin_utils._audit import steps
from ..plugin_utils._remote import Action, Remote, Variables

_STEPS = {
    "read_host": steps.read_host,
    "assess": steps.assess,
    "read_offers": steps.read_offers,
    "report": steps.report,
    "read_status": steps.read_status,
    "show_status": steps.show_status,
    "judge": steps.judge,
}


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        return _STEPS[args["step"]](remote, args)
