# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the table of the playbook erlmcp.beam.status."""

from __future__ import annotations

import json
import os
import textwrap
import typing as t
from pathlib import Path

from ansible.utils.display import Display

from ..plugin_utils._remote import Action, Remote


class ActionModule(Action):
    _requires_connection = False

    def act(self, remote: Remote, args: dict[str, t.Any]) -> dict[str, t.Any]:
        variables = remote.task_vars
        fleet = [
            _row(name, variables["hostvars"][name].get("__otp_info", {}))
            for name in variables["ansible_play_hosts_all"]
        ]
        Display().display(_table(fleet))
        if args["json"]:
            Path(os.path.expanduser(args["json"])).write_text(json.dumps(fleet, indent=2) + "\n")
        return {"fleet": fleet}


def _row(name: str, info: t.Mapping[str, t.Any]) -> dict[str, t.Any]:
    trouble = "unreachable" if info.get("unreachable") else "unknown"
    # A failed upgrade leaves the active version installed, and is what an operator most wants to see.
    failure = next(
        (f"{version} {why['error']}: {why['msg']}" for version, why in info.get("failures", {}).items()),
        info.get("msg"),
    )
    return {
        "host": name,
        "version": info.get("current"),
        "status": info.get("status", trouble),
        "method": info.get("method"),
        "last_verified": info.get("last_verified"),
        "drift": list(info.get("drift") or ()),
        "failure": failure,
    }


def _table(fleet: list[dict[str, t.Any]]) -> str:
    rows = [["HOST", "VERSION", "STATUS", "METHOD", "LAST VERIFIED", "DRIFT", "LAST FAILURE"]]
    for host in fleet:
        drift = f"{len(host['drift'])} changed" if host["drift"] else "none" if host["method"] else None
        failure = textwrap.shorten(host["failure"] or "", 70, placeholder=" ...")
        cells = [host["host"], host["version"], host["status"], host["method"], host["last_verified"], drift, failure]
        rows.append([str(cell or "-") for cell in cells])
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
