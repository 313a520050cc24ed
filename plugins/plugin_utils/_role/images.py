"""The `image` method on the controller, which alone talks to the registry and knows its credentials."""

from __future__ import annotations

import typing as t

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._core.manifest import sha256_file
from ...module_utils._core.platform import Platform
from ...module_utils._host.change import Result
from ...module_utils._otp.model.images import ImageName
from .. import _https
from .._artifacts import file_url
from .._image.logins import Login
from .._image.pull import Pull
from .._image.registry import Registry
from .._play.config import Arguments
from .._play.shared import run_dir
from .config import RoleConfig
from .context import RoleContext


def resolved(config: RoleConfig) -> str:
    return str(_pull(config).resolved())


def install(context: RoleContext, arguments: Arguments) -> Result:
    target = context.target
    if not context.config.image:
        raise BeamError(Code.UNAVAILABLE, "otp_image is not set.")
    context.request().refuse_binaries_if_custom()
    pull = _pull(context.config)
    runtime = pull.runtime(t.cast(Platform, target.platform), str(target.version))
    origin = {
        "image": str(pull.resolved()),
        "url": file_url(context.remote.push(runtime)),
        "checksum": f"sha256:{sha256_file(runtime)}",
    }
    return context.remote.finish("otp_unpack", {**arguments, **origin}, quiet_for=120)


def _pull(config: RoleConfig) -> Pull:
    if bool(config.image_username) != bool(config.image_password):
        raise BeamError(
            Code.INVALID_INPUT, "Only one of otp_image_username and otp_image_password is set.", "Set both."
        )
    # A password that was read from a file ends with its newline.
    login = (
        Login(config.image_username, config.image_password.strip())
        if config.image_username and config.image_password
        else None
    )
    client = _https.client(config.controller_ca, config.download_stall_timeout or 30)
    return Pull(Registry(ImageName.parse(str(config.image)), client, login), run_dir() / "images")
