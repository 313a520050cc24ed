# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Polls the build, so that its progress shows in the play and a dropped connection costs nothing."""

from __future__ import annotations

import typing as t

from ..plugin_utils._remote import Action, Remote


class ActionModule(Action):
    def act(self, remote: Remote, args: dict[str, t.Any]) -> dict[str, t.Any]:
        wait = args.pop("wait", None)
        return remote.finish("otp_build", **args) if wait is None else remote.call("otp_build", **args, wait=wait)
