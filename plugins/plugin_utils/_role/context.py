"""What a step of the role works with: the host, its variables, and its record in this play."""

from __future__ import annotations

import functools
import shlex
import typing as t
from dataclasses import dataclass

from ...module_utils._host.errors import BeamError, Code
from ...module_utils._otp.model.request import Request
from .._compat import templated
from .._remote import Remote
from .._run import run_dir
from .config import Arguments, Directories, RoleConfig
from .plan import HostState
from .run import HostRecord, PlayFiles

_DIRECTORY_VARIABLES = ("otp_home", "otp_cache_dir", "otp_build_dir")


@dataclass
class RoleContext:
    remote: Remote
    config: RoleConfig
    files: PlayFiles
    name: str
    peers: list[str]  # the play's other hosts, of all its serial batches

    def __post_init__(self) -> None:
        self.record = self.files.host(self.name) or self.new_record()
        if self.config.reconnect_timeout is not None:
            self.remote.reconnect_timeout = self.config.reconnect_timeout
        self.remote.reached = self.record.platform is not None and self.remote.name == self.name

    def new_record(self) -> HostRecord:
        config = self.config
        return HostRecord(HostState(self.name, tuple(config.methods), tuple(config.builders)), config.directories)

    def save(self) -> None:
        self.files.save_host(self.record)

    def warn(self, text: str) -> None:
        """Ansible shows equal warnings once, however many hosts give them."""
        self.remote.warnings.append(text)

    def attempt_arguments(self) -> Arguments:
        if not self.record.attempt:
            raise BeamError(
                Code.INVALID_INPUT,
                "This step of the role erlmcp.beam.otp needs the role's first task to have run.",
                "Start at that task or before it. A finished step is not done again.",
            )
        return {**self.config.directories.arguments(), "attempt": self.record.attempt}

    def request_arguments(self) -> Arguments:
        """For a module, which splits each flag as a shell would."""
        values = self._request_values()
        return {**values, **{name: list(map(shlex.quote, values[name])) for name in ("build_flags", "verify_flags")}}

    def _request_values(self) -> dict[str, t.Any]:
        config = self.config
        return {
            **config.build_options,
            "version": self.record.version,
            "source_checksum": config.source_checksum,
            "git_ref": config.git_ref,
            "git_commit": self.record.git_commit,
            "patch_texts": self.patch_texts,
            "require": config.require,
            "verify_timeout": config.verify_timeout,
            "verify_flags": config.verify_flags,
        }

    def request(self) -> Request:
        return Request.from_params(self._request_values())

    @functools.cached_property
    def patch_texts(self) -> list[str]:
        return [self._patch_text(path.strip()) for path in self.config.build_patches]

    def directories_of(self, name: str) -> Directories:
        """Another host's own variables may say otherwise than ours."""
        record, variables = self.files.host(name), self.remote.task_vars
        if record and record.can_donate:
            return record.directories
        hostvars = variables["hostvars"]
        if name not in hostvars:
            return self.config.directories
        ours = hostvars.raw_get(self.name)
        theirs = {**variables, **{variable: None for variable in _DIRECTORY_VARIABLES if variable in ours}}
        theirs.update(hostvars.raw_get(name))
        templar = self.remote.action._templar.copy_with_new_env(available_variables=theirs)
        return Directories(*(templated(templar, theirs.get(variable)) or None for variable in _DIRECTORY_VARIABLES))

    def has_default_version(self) -> bool:
        """Whether nobody chose otp_version, so that the variable is still the role's own default."""
        role = self.remote.action._task._role
        return role is not None and self.remote.task_vars.get("otp_version") is role.get_default_vars()["otp_version"]

    def _patch_text(self, path: str) -> str:
        try:
            return self.remote.find_file("otp_build_patches", path).read_bytes().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise BeamError(
                Code.INVALID_INPUT, f"otp_build_patches: {path} is not UTF-8 text.", "Save it so."
            ) from None


def of(remote: Remote) -> RoleContext:
    variables, action = remote.task_vars, remote.action
    config = RoleConfig.load(lambda name: templated(action._templar, variables.get(name)))
    name = str(variables["inventory_hostname"])
    play: t.Any = action._task.get_play()
    peers = [str(host) for host in variables.get("ansible_play_hosts", ()) if host != name]
    return RoleContext(remote, config, PlayFiles(run_dir() / f"play-{play._uuid}"), name, peers)
