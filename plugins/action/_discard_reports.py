# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: remove the reports of an earlier run, so that a run which ends early does not leave them as its own."""

from __future__ import annotations

import typing as t

from ..plugin_utils import _reports
from ..plugin_utils._remote import Action, Remote


class ActionModule(Action):
    _requires_connection = False

    def act(self, remote: Remote, args: dict[str, t.Any]) -> dict[str, t.Any]:
        """Each argument is a variable that may name a report."""
        if not remote.check_mode:
            for variable, value in args.items():
                _reports.discard(_reports.path_of(value, variable))
        return {}
