# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the steps of the role erlmcp.beam.otp that are not modules of their own."""

from __future__ import annotations

from ..module_utils._host.change import Result
from ..plugin_utils._remote import Action, Remote, Variables
from ..plugin_utils._role import compiling, ready, steps
from ..plugin_utils._role.context import RoleContext

_STEPS = {
    "begin": steps.begin,
    "refuse_unavailable": steps.refuse_unavailable,
    "install_dependencies": steps.install_dependencies,
    "find_donors": ready.find_donors,
    "ask_donor": ready.ask_donor,
    "use_ready_build": ready.use_ready_build,
    "ask_builder": compiling.ask_builder,
    "choose_fetcher": compiling.choose_fetcher,
    "choose_compiler": compiling.choose_compiler,
    "share": compiling.share,
    "use_shared_build": compiling.use_shared_build,
    "commit": steps.commit,
    "rescue": steps.rescue,
    "fail": steps.fail,
}


class ActionModule(Action):
    def act(self, remote: Remote, args: Variables) -> Result:
        return _STEPS[args["step"]](RoleContext.of(remote, args.get("target")), args)
