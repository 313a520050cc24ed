# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the steps of the role erlmcp.beam.otp_rollout."""

from __future__ import annotations

import typing as t

from ..module_utils._host.change import Result
from ..plugin_utils._fleet import rolling, rollout_steps
from ..plugin_utils._fleet.rolling import Member
from ..plugin_utils._fleet.run import Run
from ..plugin_utils._remote import Action, Remote, Variables

_STEPS = {
    "inspect": rollout_steps.inspect,
    "prepare": rollout_steps.prepare,
    "schedule": rollout_steps.schedule,
    "visit": rolling.visit,
    "read": rollout_steps.read,
    "report": rollout_steps.report,
}
_OF_MEMBERS: dict[str, t.Callable[[Member], Result]] = {
    "claim": Member.claim,
    "confirm": Member.confirm,
    "turn": Member.turn,
    "conclude": Member.conclude,
}


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        step = args["step"]
        return _STEPS[step](remote, args) if step in _STEPS else _OF_MEMBERS[step](Member(remote, Run.of(remote)))
