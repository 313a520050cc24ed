"""rebar3 and Elixir, within the role's last step, so that those who want neither pay for no task."""

from __future__ import annotations

import typing as t

from ...module_utils._host.change import Result
from .._version_file import version_of_tool
from .context import RoleContext


class Companion(t.NamedTuple):
    name: str
    version: object
    checksum: str | None
    url: str | None


def wanted(context: RoleContext) -> list[Companion]:
    config = context.config
    elixir = config.elixir_version
    if elixir is None and config.elixir_from_version_file:
        elixir = _elixir_in_version_file(context)
    both = (
        Companion("rebar3", config.rebar3_version, config.rebar3_checksum, config.rebar3_url),
        Companion("elixir", elixir, config.elixir_checksum, config.elixir_url),
    )
    return [companion for companion in both if companion.version is not None]


def mention_ignored(context: RoleContext) -> None:
    config = context.config
    if config.elixir_version is not None or config.elixir_from_version_file:
        return
    if version := _elixir_in_version_file(context):
        context.warn(
            f"{config.version_file} also names Elixir {version}, which the role does not install unless you set "
            "otp_elixir_from_version_file: true."
        )


def install(context: RoleContext, companions: list[Companion], otp_version: str) -> list[Result]:
    arguments = {"home": context.config.home, "ca_path": context.config.ca_path, "otp_version": otp_version}
    call = context.remote.call_until_it_lives
    return [call("otp_companion", **companion._asdict(), **arguments) for companion in companions]


def _elixir_in_version_file(context: RoleContext) -> str | None:
    if not context.config.version_file:
        return None
    return version_of_tool(context.remote.find_file("otp_version_file", context.config.version_file), "elixir")
