"""What a step of the role works with: the host, its variables, and what its earlier steps have found."""

from __future__ import annotations

import dataclasses
import functools
import shlex
import typing as t
from dataclasses import dataclass
from pathlib import Path

from ansible.module_utils.common.yaml import yaml_load

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.platform import Platform
from ...module_utils._core.rules import RECIPE_OPTIONS
from ...module_utils._host.change import Result
from ...module_utils._otp.methods.registry import CACHE
from ...module_utils._otp.model.request import Request
from .._lockfile.entries import LockedRuntime
from .._play import overrides
from .._play.config import Arguments
from .._play.shared import SharedState
from .._remote import Remote
from .config import Directories, RoleConfig
from .fleet import HostState, Why

_DEFAULTS = Path(__file__).parents[3] / "roles/otp/defaults/main.yml"


@dataclass(frozen=True)
class Target:
    """What is being installed. The step `begin` returns it, and the later steps are given it."""

    version: str
    git_commit: str | None = None
    image: str | None = None  # with its digest, once that has been asked for
    platform: Platform | None = None
    attempt: str | None = None
    method: str | None = None  # The only one to try, for a newer revision of an installed package.
    locked: dict[str, str] | None = None  # the fields of a LockedRuntime


@dataclass
class RoleContext:
    remote: Remote
    config: RoleConfig
    target: Target
    overridden: t.Mapping[str, t.Any]

    @classmethod
    def of(
        cls,
        remote: Remote,
        target: t.Mapping[str, t.Any] | None = None,
        overridden: t.Mapping[str, t.Any] | None = None,
    ) -> RoleContext:
        overridden = overrides.of(remote.task_vars) if overridden is None else overridden
        # The playbooks `lock` and `patch` read these variables outside the role too.
        defaults = {} if remote.action._task._role else _role_defaults()
        unset = {name: value for name, value in defaults.items() if name not in remote.task_vars}
        config = RoleConfig.load(overrides.reader({**unset, **overridden}, remote.variable))
        context = cls(remote, config, Target(**target) if target else Target(""), overridden)
        remote.reached = bool(target) and remote.name == context.name
        return context

    @property
    def name(self) -> str:
        return str(self.remote.task_vars["inventory_hostname"])

    @property
    def shared(self) -> SharedState:
        return SharedState.of(self.remote.play)

    @property
    def rollout(self) -> t.Mapping[str, t.Any] | None:
        """What the role otp_rollout has told this one, if it has included it."""
        return self.remote.variable("__otp_for_rollout")

    @property
    def locked(self) -> LockedRuntime | None:
        return LockedRuntime(**self.target.locked) if self.target.locked else None

    @property
    def revision(self) -> str | None:
        return self.overridden.get(overrides.REVISION)

    @property
    def methods(self) -> tuple[str, ...]:
        """Those to try for the target, in order."""
        allowed = self.config.methods
        if self.config.bundle:
            return (CACHE,)
        if locked := self.locked:
            return (CACHE, locked.method) if locked.method in allowed else (CACHE,)
        if self.target.method:
            return (CACHE, self.target.method) if CACHE in allowed else (self.target.method,)
        return tuple(allowed)

    def warn(self, text: str) -> None:
        """Ansible shows equal warnings once, however many hosts give them."""
        self.remote.warnings.append(text)

    def host_state(self, tried: t.Mapping[str, t.Any] | None) -> HostState:
        """The reverse of as_tried()."""
        state = HostState(self.name, self.methods, tuple(self.config.builders))
        if not tried:
            return state
        return dataclasses.replace(
            state,
            skipped={method: Why(Code(code), message) for method, (code, message) in tried["skipped"].items()},
            rejected=tuple(tried["rejected"]),
            unable=Why(Code(tried["unable"][0]), tried["unable"][1]) if tried["unable"] else None,
            alone=tried["alone"],
            waits=tried["waits"],
        )

    def attempt_arguments(self) -> Arguments:
        return {**self.config.directories.arguments(), "attempt": self.target.attempt}

    def request_arguments(self) -> Arguments:
        """For a module, which splits each flag as a shell would."""
        values = self._request_values()
        return {**values, **{name: list(map(shlex.quote, values[name])) for name in ("build_flags", "verify_flags")}}

    def request(self) -> Request:
        return Request.from_params(self._request_values())

    def _request_values(self) -> dict[str, t.Any]:
        config = self.config
        return {
            **config.build_options,
            "version": self.target.version,
            "digest": self.locked and self.locked.digest,
            "revision": self.revision,
            "source_checksum": config.source_checksum,
            "git_ref": config.git_ref,
            "git_commit": self.target.git_commit,
            "patch_texts": self.patch_texts,
            "require": config.require,
            "verify_timeout": config.verify_timeout,
            "verify_flags": config.verify_flags,
        }

    @functools.cached_property
    def patch_texts(self) -> list[str]:
        if overrides.PATCH_TEXTS in self.overridden:
            return list(self.overridden[overrides.PATCH_TEXTS])
        return [self._patch_text(path.strip()) for path in self.config.build_patches]

    def directories_of(self, name: str) -> Directories:
        """Another host's own variables may say otherwise than ours."""
        variables = ("otp_home", "otp_cache_dir", "otp_build_dir")
        return Directories(*(self.remote.variable_of(name, variable) or None for variable in variables))

    def has_chosen_version(self) -> bool:
        """False while otp_version is still the role's own default, the very same object."""
        role, given = self.remote.action._task._role, self.remote.task_vars.get("otp_version")
        if "otp_version" in self.overridden:
            return True
        return given is not None if role is None else given is not role.get_default_vars()["otp_version"]

    def defaulted(self) -> list[str]:
        """The settings that nobody has chosen. The role has no default variables for a build's, so that it can tell."""
        given = {*self.remote.task_vars, *self.overridden}
        unset = [name for name in RECIPE_OPTIONS if f"otp_{name}" not in given]
        return unset if self.has_chosen_version() or self.config.version_file else ["version", *unset]

    def _patch_text(self, path: str) -> str:
        try:
            return self.remote.find_file("otp_build_patches", path).read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BeamError(
                Code.INVALID_INPUT, f"otp_build_patches: {path} is not UTF-8 text.", "Save it so."
            ) from None


def _role_defaults() -> dict[str, object]:
    return t.cast("dict[str, object]", yaml_load(_DEFAULTS.read_text("utf-8")))


def as_tried(state: HostState) -> Result:
    """What a host has tried, as one step's result passes it to the next."""
    return {
        "skipped": {method: [str(why.code), why.message] for method, why in state.skipped.items()},
        "rejected": list(state.rejected),
        "unable": [str(state.unable.code), state.unable.message] if state.unable else None,
        "alone": state.alone,
        "waits": state.waits,
    }
