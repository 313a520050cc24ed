"""rebar3 and Elixir, within the role's last step, so that those who want neither pay for no task."""

from __future__ import annotations

import typing as t

from .host import Host

_NAMES = ("rebar3", "elixir")


def wants_companions(host: Host) -> bool:
    return host.settings["state"] != "absent" and any(host.settings[f"{name}_version"] is not None for name in _NAMES)


def with_companions(host: Host, result: dict[str, t.Any]) -> dict[str, t.Any]:
    """Install those that are asked for on the OTP in `result`, and add their changes to it."""
    settings = host.settings
    for name in _NAMES:
        if settings[f"{name}_version"] is None:
            continue
        args = {option: settings[f"{name}_{option}"] for option in ("version", "checksum", "url")}
        args.update(home=settings["home"], ca_path=settings["ca_path"], otp_version=result["version"])
        done = host.remote.call("otp_companion", name=name, **args)
        result = {**result, "changed": result["changed"] or done["changed"]}
        if done["changed"] and "diff" in done:
            diff = result.get("diff", {})
            result["diff"] = {side: {**diff.get(side, {}), name: now["version"]} for side, now in done["diff"].items()}
    return result
