# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the steps of the role erlmcp.beam.otp."""

from __future__ import annotations

import typing as t

from ..plugin_utils._remote import Action, Remote
from ..plugin_utils._role import supervision
from ..plugin_utils._role.host import Host


class ActionModule(Action):
    def act(self, remote: Remote, args: dict[str, t.Any]) -> dict[str, t.Any]:
        host, step = Host(remote), args["step"]
        if step in ("obtain", "supply"):
            from ..plugin_utils._role import obtain

            return obtain.obtain(host) if step == "obtain" else obtain.supply(host, args["build"])
        return {"begin": supervision.begin, "commit": supervision.commit, "rescue": supervision.rescue}[step](host)
