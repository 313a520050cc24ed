"""Private: the steps of the playbook erlmcp.beam.patch."""

from __future__ import annotations

from ..module_utils._host.change import Result
from ..plugin_utils._patch import applying, choosing, reporting
from ..plugin_utils._remote import Action, Remote, Variables

_STEPS = {
    "read_host": choosing.read_host,
    "assess": choosing.assess,
    "finish": applying.finish,
    "choose": choosing.choose,
    "plan": choosing.plan,
    "prepare": applying.prepare,
    "note_failure": applying.note_failure,
    "check_neighbour": applying.check_neighbour,
    "schedule": applying.schedule,
    "begin": applying.begin,
    "read_again": reporting.read_again,
    "report": reporting.report,
    "judge": reporting.judge,
}


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        return _STEPS[args["step"]](remote, args)
