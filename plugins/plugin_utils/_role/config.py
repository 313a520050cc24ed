"""The role's variables, validated and typed."""

from __future__ import annotations

import dataclasses
import typing as t
from dataclasses import dataclass

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.arguments import WORDS, Option, OptionType, url_list
from ...module_utils._otp.methods.registry import IMAGE, METHODS
from ...module_utils._otp.model.option_table import BUILD_OPTIONS
from ...module_utils._otp.model.request import REQUEST_OPTIONS
from .._play.config import Arguments, controller_ca, load, spec_of

_SPEC_BY_NAME: dict[str, Option] = {
    "methods": {"type": WORDS, "choices": list(METHODS), "default": []},
    "builders": {"type": WORDS, "default": []},
    "require": REQUEST_OPTIONS["require"],
    "verify_flags": REQUEST_OPTIONS["verify_flags"],
    "source_url": {"type": OptionType("list", url_list), "default": []},
    **BUILD_OPTIONS,
    "build_openssl": {"type": "str"},  # Not `path`, which would expand ~ on the controller.
}


@dataclass(frozen=True)
class Directories:
    home: str | None = None
    cache_dir: str | None = None
    build_dir: str | None = None

    def arguments(self) -> Arguments:
        return dataclasses.asdict(self)


@dataclass(frozen=True)
class RoleConfig:
    version: object  # Not yet text, since a YAML float must be refused.
    version_file: str | None
    lock_file: str | None
    bundle: str | None
    state: str
    home: str | None
    cache_dir: str | None
    build_dir: str | None
    methods: list[str]
    activate: bool
    allow_downgrade: bool
    allow_incompatible: bool
    link_dir: str | None
    profile_dir: str | None
    keep: int | None
    provide_packages: bool | None
    install_dependencies: bool
    dependencies_become: bool
    require: list[str]
    verify_hashes: bool
    verify_timeout: float | None
    verify_flags: list[str]
    reconnect_timeout: float | None
    warn_advisories: bool

    source_url: list[str]
    source_file: str | None
    source_checksum: str | None
    git_url: str | None
    git_ref: object
    index_url: str | None
    prebuilt_url: str | None
    prebuilt_checksum: str | None
    prebuilt_macos_url: str | None
    image: str | None
    image_repository: str | None
    image_username: str | None
    image_password: str | None = dataclasses.field(repr=False)
    ca_path: str | None
    controller_ca_path: str | None
    download_retries: int | None
    download_retry_delay: float | None
    download_stall_timeout: float | None
    download_timeout: float | None

    build_patches: list[str]
    build_jobs: str | None
    build_user: str | None
    build_timeout: float | None
    build_min_free_mb: int | None
    build_max_mb: int | None
    build_image: str | None
    docker_host: str | None
    builders: list[str]

    artifact_cache: str | None
    artifact_trusted_keys: list[str]
    artifact_signing_key: str | None
    artifact_endpoint_url: str | None

    rebar3_version: object
    rebar3_checksum: str | None
    rebar3_url: str | None
    elixir_version: object
    elixir_from_version_file: bool
    elixir_checksum: str | None
    elixir_url: str | None

    build_options: Arguments  # those in BUILD_OPTIONS

    @classmethod
    def spec(cls) -> dict[str, Option]:
        """By the variables' names."""
        return spec_of(cls, _SPEC_BY_NAME)

    @classmethod
    def load(cls, value_of: t.Callable[[str], object]) -> RoleConfig:
        values = load(cls.spec(), value_of)
        if not isinstance(values["git_ref"], (str, type(None))):
            raise BeamError(
                Code.INVALID_INPUT, f"otp_git_ref reads as the number {values['git_ref']}.", "Put it in quotes."
            )
        if (values["keep"] or 0) < 0:
            raise BeamError(Code.INVALID_INPUT, f"otp_keep is {values['keep']}.", "Give 0 or more.")
        build_options = {name: values.pop(name) for name in BUILD_OPTIONS}
        return cls(**values, build_options=build_options)

    @property
    def directories(self) -> Directories:
        return Directories(self.home, self.cache_dir, self.build_dir)

    @property
    def uses_image(self) -> bool:
        return bool(self.image) and IMAGE in self.methods

    @property
    def names_own_source(self) -> bool:
        """Whether the user has said where OTP or its index comes from."""
        return bool(self.source_url or self.source_file or self.git_ref or self.prebuilt_url or self.index_url)

    @property
    def controller_ca(self) -> str | None:
        return controller_ca(self.controller_ca_path, self.ca_path)

    def link_arguments(self) -> Arguments:
        return {"link_dir": self.link_dir, "profile_dir": self.profile_dir, "provide_packages": self.provide_packages}

    def download_arguments(self) -> Arguments:
        return {
            "ca_path": self.ca_path,
            "retries": self.download_retries,
            "retry_delay": self.download_retry_delay,
            "stall_timeout": self.download_stall_timeout,
            "timeout": self.download_timeout,
        }

    def builder_arguments(self) -> Arguments:
        return {
            "build_user": self.build_user,
            "build_image": self.build_image,
            "docker_host": self.docker_host,
            "build_jobs": self.build_jobs,
            "timeout": self.build_timeout,
            "min_free_mb": self.build_min_free_mb,
            "max_build_mb": self.build_max_mb,
        }
