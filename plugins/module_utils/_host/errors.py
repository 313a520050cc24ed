"""The one error type, and the translation of everything else into it."""

from __future__ import annotations

import errno
import typing as t

_OS_ERRORS = {
    errno.ENOSPC: ("no_space", "Free some disk space, then run again."),
    errno.EDQUOT: ("no_space", "Free some space or raise the quota, then run again."),
    errno.EACCES: ("permission_denied", "Run as the owner (see become), or choose another home."),
    errno.EPERM: ("permission_denied", "Run as the owner (see become), or choose another home."),
    errno.EROFS: ("permission_denied", "Choose a home on a writable file system."),
    errno.ENOTDIR: ("invalid_input", "A file stands where a folder is needed: move it, or choose another path."),
    errno.ENOENT: ("not_found", "Check the path, then run again."),
}


class BeamError(Exception):
    """A failure with a stable code, and a message that names the cause and the remedy."""

    def __init__(self, code: str, message: str, **details: t.Any) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details

    def as_result(self) -> dict[str, t.Any]:
        return {**self.details, "error": self.code, "msg": self.message}

    @classmethod
    def from_result(cls, result: t.Mapping[str, t.Any]) -> BeamError:
        details = {key: value for key, value in result.items() if key not in ("error", "msg")}
        return cls(result["error"], result["msg"], **details)


def explain(error: BaseException) -> BeamError:
    """Say any exception as a BeamError, so that no traceback reaches a user."""
    if isinstance(error, BeamError):
        return error
    if isinstance(error, OSError):
        code, remedy = _OS_ERRORS.get(error.errno or 0, ("io_error", "Check the host's disks, then run again."))
        where = f": {error.filename}" if error.filename else ""
        return BeamError(code, f"{error.strerror or error}{where}. {remedy}")
    return BeamError("internal_error", f"Unexpected {type(error).__name__}: {error}. Please report this as a bug.")
