"""The variables of the role otp_rollout, validated and typed."""

from __future__ import annotations

import dataclasses
import logging
import typing as t
from dataclasses import dataclass

from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.arguments import WORDS, Option
from ...module_utils._otp.model.reports import RelinkMode
from ...module_utils._otp.rollout.recipe import COMMANDS, PRESETS, ServiceRecipe, argv_of
from .._play.config import Arguments, load, spec_of
from .._remote import Remote
from .._role import inputs
from .plan import Service, ServiceSettings

_SPEC_BY_NAME: dict[str, Option] = {
    "rollout_preset": {"type": "str", "choices": list(PRESETS)},
    "rollout_peers": {"type": WORDS},
    "rollout_relink": {"type": "raw", "default": False},
    "rollout_relink_trust": {"type": WORDS, "default": []},
    "rollout_max_unreachable": {"type": "int", "default": 0},
    "rollout_pause": {"type": "float", "default": 0},
    "rollout_timeout": {"type": "float", "default": ServiceRecipe.timeout},
    **{f"rollout_{purpose}": {"type": "raw"} for purpose in COMMANDS},
}
_LEAST = {"rollout_batch": 1, "rollout_max_unreachable": 0, "rollout_pause": 0, "rollout_deadline": 0}


@dataclass(frozen=True)
class RolloutConfig:
    home: str | None
    cache_dir: str | None
    build_dir: str | None
    link_dir: str | None
    profile_dir: str | None
    provide_packages: bool | None
    keep: int | None

    rollout_service: str | None
    rollout_preset: str | None
    rollout_timeout: float
    rollout_allow_incompatible: bool | None  # If it is not set, otp_allow_incompatible counts.
    rollout_batch: int | None
    rollout_peers: list[str] | None
    rollout_max_unreachable: int
    rollout_pause: float
    rollout_deadline: float | None
    rollout_refresh: bool
    rollout_adopt: bool
    rollout_relink: RelinkMode
    rollout_relink_trust: list[str]

    commands: Arguments  # by their purposes
    memory: Arguments  # the purposes that the variables have a command for, and those that they set to none

    @classmethod
    def spec(cls) -> dict[str, Option]:
        return spec_of(cls, _SPEC_BY_NAME)

    @classmethod
    def of(cls, remote: Remote) -> RolloutConfig:
        # A misspelt drain or health command would be skipped in silence.
        for name, nearest in inputs.misspelt(remote, cls.spec(), "otp_rollout_", cutoff=0.92):
            raise BeamError(Code.INVALID_INPUT, f"There is no variable {name}.", f"Did you mean {nearest}?")
        values = load(cls.spec(), remote.variable)
        for name, least in _LEAST.items():
            if values[name] is not None and not values[name] >= least:  # This refuses NaN too.
                raise BeamError(Code.INVALID_INPUT, f"otp_{name} is {values[name]}.", f"Give {least} or more.")
        commands: Arguments = {purpose: _command(purpose, values.pop(f"rollout_{purpose}")) for purpose in COMMANDS}
        values["rollout_relink"] = _relink_mode(values["rollout_relink"])
        no_preset = remote.variable("otp_rollout_preset") == ""
        memory: Arguments = {
            "has": [purpose for purpose in COMMANDS if commands[purpose]],
            "waives": [one for one in COMMANDS if no_preset or remote.variable(f"otp_rollout_{one}") in ("", [])],
        }
        return cls(**values, commands=commands, memory=memory)

    def with_service(self, service: Service | None, home: str | None) -> RolloutConfig:
        """Return the settings with what `patch` has found out about the host."""
        service = service or Service()
        return dataclasses.replace(
            self,
            home=self.home or home,
            rollout_service=service.unit or self.rollout_service,
            rollout_preset=service.preset or self.rollout_preset,
            commands={**self.commands, "restart": list(service.restart)} if service.restart else self.commands,
        )

    @property
    def settings(self) -> ServiceSettings:
        return ServiceSettings(
            unit=self.rollout_service,
            preset=self.rollout_preset,
            has_restart=bool(self.commands["restart"]),
            peers=None if self.rollout_peers is None else tuple(self.rollout_peers),
            adopts=self.rollout_adopt,
            refreshes=self.rollout_refresh,
            relinks=self.rollout_relink is RelinkMode.ON,
            batch=self.rollout_batch or 1,
            max_unreachable=self.rollout_max_unreachable,
        )

    @property
    def time_left(self) -> float | None:
        """The seconds until the deadline, if there is one."""
        # A log record tells how long ago `logging` was imported, which ansible-playbook does as it starts.
        elapsed = logging.makeLogRecord({}).relativeCreated / 1000
        return None if self.rollout_deadline is None else self.rollout_deadline - elapsed

    def arguments(self, step: str, **more: object) -> Arguments:
        """Return the arguments of the module _otp_rollout_host. `more` are further fields of its request."""
        preset = PRESETS[self.rollout_preset](0).commands() if self.rollout_preset else []
        request = {
            "step": step,
            "service": self.rollout_service,
            "preset": self.rollout_preset,
            "timeout": self.rollout_timeout,
            "adopt": self.rollout_adopt,
            "refresh": self.rollout_refresh,
            "relink": self.rollout_relink.value,
            "relink_trust": self.rollout_relink_trust,
            "max_down": self.rollout_max_unreachable,
            "provide_packages": self.provide_packages,
            "commands": self.commands,
            "has": sorted({*t.cast("list[str]", self.memory["has"]), *(purpose for purpose, _command in preset)}),
            "waives": self.memory["waives"],
        }
        links = {"link_dir": self.link_dir, "profile_dir": self.profile_dir}
        return {**self.directories(), **links, "request": {**request, **more}}

    def directories(self) -> Arguments:
        return {"home": self.home, "cache_dir": self.cache_dir, "build_dir": self.build_dir}


def known_peers(remote: Remote, peers: t.Iterable[str]) -> list[str]:
    """Return the hosts in otp_rollout_peers, or raise if the inventory lacks one."""
    names = list(peers)
    if unknown := sorted(set(names).difference(remote.task_vars["groups"]["all"])):
        cause = f"otp_rollout_peers names {unknown[0]}, which is no host."
        raise BeamError(Code.INVALID_INPUT, cause, "Give inventory names.")
    return names


def _relink_mode(value: object) -> RelinkMode:
    if str(value).strip().lower() == RelinkMode.UNDO.value:
        return RelinkMode.UNDO
    try:
        return RelinkMode.ON if boolean(value) else RelinkMode.OFF
    except TypeError:
        raise BeamError(Code.INVALID_INPUT, f"otp_rollout_relink is {value!r}.", "Give true, false or undo.") from None


def _command(purpose: str, value: object) -> list[str]:
    try:
        return [] if value is None else argv_of(value)
    except (TypeError, ValueError) as error:
        raise BeamError(
            Code.INVALID_INPUT, f"otp_rollout_{purpose} is not a command: {error}.", "Correct it."
        ) from None
