# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Private: the table and the verdict of the playbook erlmcp.beam.status."""

from __future__ import annotations

import json
import textwrap
import typing as t

from ansible.utils.display import Display

from ..module_utils._core import platform
from ..plugin_utils import _reports
from ..plugin_utils._audit.advice import listed
from ..plugin_utils._audit.turns import UnfinishedTurn
from ..plugin_utils._remote import Action, Remote
from ..plugin_utils._terminal import columns, printable

_HEADINGS = (
    "HOST",
    "VERSION",
    "STATUS",
    "METHOD",
    "DIGEST",
    "LAST VERIFIED",
    "DRIFT",
    "RUNNING",
    "INACTIVE",
    "HOME",
    "LAST FAILURE",
)
_VM_KEYS = ("pid", "user", "unit", "node", "version", "revision", "root", "ours", "restart_needed")


class ActionModule(Action):
    _requires_connection = False

    def act(self, remote: Remote, args: dict[str, t.Any]) -> dict[str, t.Any]:
        variables = remote.task_vars
        if args["step"] == "judge":
            return _verdict(variables.get("__otp_info", {}))
        infos = {
            name: variables["hostvars"][name].get("__otp_info", {}) for name in variables["ansible_play_hosts_all"]
        }
        fleet = [_row(name, info) for name, info in infos.items()]
        differences = _differences(fleet)
        for row in fleet:
            row["differs"] = (row["platform"], row["version"]) in differences
        Display().display("\n".join([_table(fleet), *map(printable, [*_unfinished(infos), *differences.values()])]))
        if path := _reports.path_of(args["json"], "otp_status_json"):
            _reports.write(path, json.dumps(fleet, indent=2) + "\n")
        return {"fleet": fleet}


def _verdict(info: t.Mapping[str, t.Any]) -> dict[str, t.Any]:
    """Fail a host that could not be read, or whose turn in a rollout is unfinished."""
    if "installs" not in info:
        return {"failed": True, "msg": "The host could not be read. See the table above. To leave it out, use --limit."}
    turn = _turn(info)
    return {"failed": True, "msg": turn.advice} if turn else {}


def _turn(info: t.Mapping[str, t.Any]) -> UnfinishedTurn | None:
    return UnfinishedTurn.parse(info.get("rollout", {}))


def _unfinished(infos: t.Mapping[str, t.Mapping[str, t.Any]]) -> list[str]:
    """Return a line of advice for each group of hosts whose turns are unfinished in the same way."""
    hosts: dict[str, list[str]] = {}
    for name, info in infos.items():
        if turn := _turn(info):
            hosts.setdefault(turn.advice, []).append(name)
    return [f"On {listed(names)}: {advice}" for advice, names in hosts.items()]


def _row(name: str, info: t.Mapping[str, t.Any]) -> dict[str, t.Any]:
    trouble = "unreachable" if info.get("unreachable") else "unknown"
    # A failed upgrade leaves the active version installed, and is what an operator most wants to see.
    failure = next(
        (f"{version} {why['error']}: {why['msg']}" for version, why in info.get("failures", {}).items()),
        info.get("msg"),
    )
    installs, vms = info.get("installs", ()), info.get("vms")
    turn = _turn(info)
    return {
        "host": name,
        "version": info.get("current"),
        "status": info.get("status", trouble),
        "method": info.get("method"),
        "digest": info.get("digest"),
        "platform": info.get("platform") and platform.label(info["platform"]),
        "last_verified": info.get("last_verified"),
        "drift": list(info.get("drift") or ()),
        "failure": failure,
        "home": info.get("home"),
        "revision": next((install["revision"] for install in installs if install["active"]), None),
        "inactive": [{key: one[key] for key in ("version", "revision")} for one in installs if not one["active"]],
        "vms": None if vms is None else [{key: vm[key] for key in _VM_KEYS} for vm in vms],
        "unseen": list(info.get("unseen", ())),
        "unfinished_turn": turn and turn.as_json(),
    }


def _table(fleet: list[dict[str, t.Any]]) -> str:
    rows: list[t.Sequence[object]] = [_HEADINGS]
    for host in fleet:
        drift = f"{len(host['drift'])} changed" if host["drift"] else "none" if host["method"] else None
        failure = textwrap.shorten(host["failure"] or "", 70, placeholder=" ...")
        active = [
            _label(host) if host["version"] else None,
            f"{host['status']}, rollout unfinished" if host["unfinished_turn"] else host["status"],
            host["method"],
            _short(host["digest"]),
            host["last_verified"],
            drift,
        ]
        inactive = ", ".join(map(_label, host["inactive"]))
        rows.append([host["host"], *active, _running(host), inactive, host["home"], failure])
    return columns(rows)


def _differences(fleet: list[dict[str, t.Any]]) -> dict[tuple[str, str], str]:
    """A sentence for each platform and version of which the hosts have different files."""
    hosts: dict[tuple[str, str], dict[str, list[str]]] = {}
    for row in fleet:
        if row["version"] and row["digest"]:
            hosts.setdefault((row["platform"], row["version"]), {}).setdefault(row["digest"], []).append(row["host"])
    sentences = {}
    for (label, version), by_digest in hosts.items():
        if len(by_digest) > 1:
            kinds = "; ".join(f"{_short(digest)} on {listed(names)}" for digest, names in by_digest.items())
            sentences[label, version] = (
                f"OTP {version} differs between hosts of {label}: {kinds}. See erlmcp.beam.lock."
            )
    return sentences


def _short(digest: str | None) -> str | None:
    return digest and digest.removeprefix("sha256:")[:12]


def _running(host: t.Mapping[str, t.Any]) -> str:
    labels = []
    for vm in host["vms"] or ():
        remarks = [] if vm["ours"] else ["unmanaged"]
        if vm["restart_needed"]:
            remarks.append("restart needed")
        labels.append(f"{_label(vm)} ({', '.join(remarks)})" if remarks else _label(vm))
    if host["vms"] is None or host["unseen"]:
        labels.append("unknown")
    return ", ".join(dict.fromkeys(labels))


def _label(runtime: t.Mapping[str, t.Any]) -> str:
    """A Debian revision has the version in it, and a conda build does not."""
    version, revision = runtime["version"] or "unknown", runtime["revision"]
    if not revision:
        return str(version)
    return str(revision) if version in revision else f"{version}-{revision}"
