"""Private: the steps of the playbook erlmcp.beam.patch."""

from __future__ import annotations

from ..module_utils._host.change import Result
from ..plugin_utils._fleet import patch_steps
from ..plugin_utils._remote import Action, Remote, Variables

_STEPS = {
    "read_host": patch_steps.read_host,
    "assess": patch_steps.assess,
    "ask": patch_steps.ask,
    "plan": patch_steps.plan,
    "prepare": patch_steps.prepare,
    "schedule": patch_steps.schedule,
    "read_again": patch_steps.read_again,
    "conclude": patch_steps.conclude,
    "judge": patch_steps.judge,
    "show": patch_steps.show,
}


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        return _STEPS[args["step"]](remote, args)
