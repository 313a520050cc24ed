# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the first task of the role erlmcp.beam.otp. It is apart from _otp_step so that it loads little."""

from __future__ import annotations

from ..module_utils._core.errors import BeamError
from ..module_utils._host.change import Result
from ..plugin_utils._remote import Action, Remote, Variables
from ..plugin_utils._role import checking, outcome
from ..plugin_utils._role.context import RoleContext


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        try:
            return checking.check(RoleContext.of(remote))
        except BeamError as error:
            return outcome.failed(None, error.as_result())
