"""The variables of the role otp_rollout, validated and typed."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.arguments import WORDS, Option
from ...module_utils._otp.rollout.recipe import COMMANDS, PRESETS, argv_of
from .._play.config import Arguments, load, spec_of
from .._play.shared import SharedState, run_dir

_SPEC_BY_NAME: dict[str, Option] = {
    "state": {"type": "str", "choices": ["present", "latest"]},
    "rollout_preset": {"type": "str", "choices": list(PRESETS)},
    "rollout_peers": {"type": WORDS},
    "rollout_max_unreachable": {"type": "int", "default": 0},
    "rollout_pause": {"type": "float", "default": 0},
    **{f"rollout_{purpose}": {"type": "raw"} for purpose in COMMANDS},
}


@dataclass(frozen=True)
class RolloutConfig:
    state: str | None
    activate: bool
    home: str | None
    cache_dir: str | None
    build_dir: str | None
    link_dir: str | None
    profile_dir: str | None
    provide_packages: bool | None

    rollout_service: str | None
    rollout_preset: str | None
    rollout_timeout: float | None
    rollout_allow_incompatible: bool
    rollout_batch: int | None
    rollout_peers: list[str] | None
    rollout_max_unreachable: int
    rollout_pause: float
    rollout_adopt: bool
    keep: int | None

    commands: Arguments  # by their purposes

    @classmethod
    def spec(cls) -> dict[str, Option]:
        return spec_of(cls, _SPEC_BY_NAME)

    @classmethod
    def load(cls, value_of: t.Callable[[str], object]) -> RolloutConfig:
        values = load(cls.spec(), value_of)
        for name, least in (("rollout_batch", 1), ("rollout_max_unreachable", 0), ("rollout_pause", 0)):
            if values[name] is not None and values[name] < least:
                raise BeamError(Code.INVALID_INPUT, f"otp_{name} is {values[name]}.", f"Give {least} or more.")
        commands: Arguments = {purpose: _command(purpose, values.pop(f"rollout_{purpose}")) for purpose in COMMANDS}
        return cls(**values, commands=commands)

    def arguments(self) -> Arguments:
        """Of the module."""
        return {
            "home": self.home,
            "cache_dir": self.cache_dir,
            "build_dir": self.build_dir,
            "link_dir": self.link_dir,
            "profile_dir": self.profile_dir,
            "provide_packages": self.provide_packages,
            "service": self.rollout_service,
            "preset": self.rollout_preset,
            "timeout": self.rollout_timeout,
            "adopt": self.rollout_adopt,
            "max_down": self.rollout_max_unreachable,
            "commands": self.commands,
        }


MEMBERS = "members"  # the hosts of a rollout, where one play has several


@dataclass
class _Told:
    values: t.Mapping[str, t.Any]


def tell(host: str, values: t.Mapping[str, object]) -> None:
    """Save what the playbook `patch` tells the role in place of a host's variables."""
    SharedState(run_dir() / "told").save(host, _Told(values))


def told(task_vars: t.Mapping[str, t.Any]) -> t.Mapping[str, t.Any]:
    found = SharedState(run_dir() / "told").read(_Told, task_vars["inventory_hostname"])
    return found.values if found else {}


def reader(values: t.Mapping[str, object], value_of: t.Callable[[str], object]) -> t.Callable[[str], object]:
    return lambda name: values[name] if name in values else value_of(name)


def _command(purpose: str, value: object) -> list[str]:
    try:
        return [] if value is None else argv_of(value)
    except (TypeError, ValueError) as error:
        raise BeamError(
            Code.INVALID_INPUT, f"otp_rollout_{purpose} is not a command: {error}.", "Correct it."
        ) from None
