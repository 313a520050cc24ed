"""The steps that get a ready build: from a donor, from the cache, or by a binary method."""

from __future__ import annotations

from ...module_utils._core.errors import BeamError, Code
from ...module_utils._host.change import Result
from ...module_utils._otp.methods.registry import CACHE, IMAGE, SOURCE
from .. import _artifacts
from .._play.config import Arguments
from .._remote import Variables
from . import fleet, images
from .context import RoleContext, as_tried
from .fleet import Fail, Fleet, FromSource, Skip, Unpack, Why
from .peers import Peer
from .sharing import Sharing

# With these a method has nothing to offer, which is an answer. Any other error is a failure, and is shown as one.
_NOT_AVAILABLE = (Code.UNAVAILABLE, Code.MISSING_TOOLS)
_NO_DONATION = (Code.NOT_INSTALLED, Code.UNAVAILABLE)


def find_donors(context: RoleContext, args: Variables) -> Result:
    host = context.host_state(args["tried"])
    return {"donors": fleet.donors_to_ask(host, Sharing(context).fleet(host))}


def ask_donor(context: RoleContext, _args: Variables) -> Result:
    """On behalf of the task's host, ask its delegate for the build. Not to have it is no failure."""
    sharing, donor = Sharing(context), context.remote.name
    with sharing.transfer_lock():
        record = sharing.record()
        if record.made or donor in record.asked:
            return {}
        with sharing.changing() as build:
            build.asked.add(donor)
        peer = context.shared.read(Peer, donor)
        try:
            sharing.take_from_host(peer.directories if peer and peer.can_donate else context.directories_of(donor))
        except BeamError as error:
            if error.code not in _NO_DONATION and not error.code.is_bad_runtime:
                context.warn(f"{donor} could not give its build, so it comes from elsewhere. {error.message}")
            return {"msg": f"{donor} has no build to give. {error.message}"}
    return {"msg": f"{donor} has given its build."}


def use_ready_build(context: RoleContext, args: Variables) -> Result:
    """Try the methods in order, as far as `source`. The result has a `tree`, unless one must be compiled."""
    sharing, host = Sharing(context), context.host_state(args["tried"])
    while True:
        move = fleet.next_move(host, sharing.fleet(host) if fleet.current_method(host) in (CACHE, SOURCE) else Fleet())
        if isinstance(move, Fail):
            raise BeamError(move.why.code, move.why.message, phase="fetch")
        if isinstance(move, FromSource):
            return {"tried": as_tried(host), "builders": _builders_to_ask(sharing, host)}
        if isinstance(move, Unpack):
            try:
                return _ready(_unpack(context, move.method))
            except BeamError as error:
                if error.code not in _NOT_AVAILABLE:
                    raise _discarded(f"The {move.method} build", error, method=move.method) from None
                move = Skip(move.method, Why(error.code, error.message))
        if not isinstance(move, Skip):
            return use_artifact(sharing)
        host = fleet.after_skipping(host, move)


def use_artifact(sharing: Sharing) -> Result:
    context, artifact = sharing.context, sharing.found
    if not artifact:
        raise BeamError(Code.INTERNAL_ERROR, "There is no artifact to unpack.", "Please report this as a bug.")
    try:
        return _ready(_artifacts.install(context.remote, _unpack_arguments(context), artifact))
    except BeamError as error:
        raise _discarded("The shared build", error, artifact=artifact.sha256) from None


def _builders_to_ask(sharing: Sharing, host: fleet.HostState) -> list[str]:
    if not host.shares:
        return []
    with sharing.changing() as build:
        build.searched = True
    return [name for name in host.builders if name != host.name and name not in (*build.builders, *build.refused)]


def _unpack(context: RoleContext, method: str) -> Result:
    config, arguments = context.config, {**_unpack_arguments(context), "method": method}
    if method == IMAGE:
        return images.install(context, arguments)
    if method == "prebuilt":
        arguments.update(
            url=config.prebuilt_url, checksum=config.prebuilt_checksum, macos_url=config.prebuilt_macos_url
        )
    return context.remote.finish("otp_unpack", arguments)


def _unpack_arguments(context: RoleContext) -> Arguments:
    return {**context.attempt_arguments(), **context.request_arguments(), **context.config.download_arguments()}


def _discarded(what: str, error: BeamError, **tried: str) -> BeamError:
    """The error, with what the rescue must not try again."""
    cause = f"{what} was discarded. {error.cause}" if error.code.is_bad_runtime else error.cause
    return BeamError(error.code, cause, error.remedy, **{**error.details, **tried})


def _ready(result: Result) -> Result:
    return {"tree": result["tree"], "changed": result["changed"], "method": result["method"]}
