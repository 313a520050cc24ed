"""The one error type, its stable codes, and the translation of other exceptions into it."""

from __future__ import annotations

import enum
import errno
import typing as t


class Policy(enum.Enum):
    """What the role does about an error."""

    SKIP = "the method is unavailable: try the next"
    DISCARD = "the runtime is bad: discard a binary, and try the next method"
    REFETCH = "as DISCARD for a binary; for source, download it again, once"
    RESTART = "a worker died: start the whole attempt again"
    FAIL = "fail the host"


class Code(str, enum.Enum):
    """The values of `error` in a failed result. They are public, and docs/troubleshooting.md lists them."""

    policy: Policy

    def __new__(cls, value: str, policy: Policy = Policy.FAIL) -> Code:
        member = str.__new__(cls, value)
        member._value_ = value
        member.policy = policy
        return member

    def __str__(self) -> str:
        return str(self.value)

    UNAVAILABLE = "unavailable", Policy.SKIP
    DOWNLOAD_FAILED = "download_failed", Policy.SKIP
    CHECKSUM_MISSING = "checksum_missing", Policy.SKIP
    MISSING_TOOLS = "missing_tools", Policy.SKIP
    UNSUPPORTED_TOOLCHAIN = "unsupported_toolchain", Policy.SKIP

    MISSING_BINARIES = "missing_binaries", Policy.DISCARD
    MISSING_LIBS = "missing_libs", Policy.DISCARD
    MISSING_FEATURES = "missing_features", Policy.DISCARD
    SMOKE_FAILED = "smoke_failed", Policy.DISCARD
    TREE_DAMAGED = "tree_damaged", Policy.DISCARD
    VERSION_MISMATCH = "version_mismatch", Policy.REFETCH

    WORKER_CRASHED = "worker_crashed", Policy.RESTART
    ATTEMPT_LOST = "attempt_lost", Policy.RESTART

    # Installing
    ABORTED = "aborted"
    BAD_ARCHIVE = "bad_archive"
    BUILD_FAILED = "build_failed"
    BUILD_TOO_LARGE = "build_too_large"
    CHECKSUM_MISMATCH = "checksum_mismatch"
    DIGEST_MISMATCH = "digest_mismatch"
    DOWNGRADE = "downgrade"
    EXCLUDED = "excluded"
    IN_USE = "in_use"
    INSECURE_URL = "insecure_url"
    INTERRUPTED = "interrupted"
    INVALID_VERSION = "invalid_version"
    NOT_CHOSEN = "not_chosen"
    NOT_SHARED = "not_shared"
    NOT_INSTALLED = "not_installed"
    PACKAGE_FAILED = "package_failed"
    UNRESOLVED_VERSION = "unresolved_version"
    UNSUPPORTED_PLATFORM = "unsupported_platform"
    VERIFY_INCONCLUSIVE = "verify_inconclusive"

    # Rollouts and provided packages
    CANNOT_RELINK = "cannot_relink"
    COMMAND_FAILED = "command_failed"
    DEADLINE = "deadline"
    HALF_DONE = "half_done"
    INCOMPATIBLE = "incompatible"
    NEEDS_ROLLOUT = "needs_rollout"
    PACKAGE_CONFLICT = "package_conflict"
    REFRESH_FAILED = "refresh_failed"
    ROLLBACK_FAILED = "rollback_failed"
    ROLLED_BACK = "rolled_back"
    SUPERSEDED = "superseded"
    UNHEALTHY = "unhealthy"
    UNIT_NOT_CHANGED = "unit_not_changed"
    UNSAFE = "unsafe"

    # The build cache
    ARTIFACT_MISMATCH = "artifact_mismatch"
    BAD_SIGNATURE = "bad_signature"
    CACHE_UNAVAILABLE = "cache_unavailable"

    # Lock files and bundles
    BAD_BUNDLE = "bad_bundle"
    BAD_LOCK_FILE = "bad_lock_file"
    NOT_LOCKED = "not_locked"

    # Sessions, tools and notifications
    CANNOT_RUN = "cannot_run"
    HANDLER_FAILED = "handler_failed"
    HANDLER_NOT_FOUND = "handler_not_found"
    OUTBOX_FULL = "outbox_full"
    REFUSED = "refused"
    SCHEDULE_FAILED = "schedule_failed"
    SESSION_NOT_FOUND = "session_not_found"
    STORE_UNAVAILABLE = "store_unavailable"
    TOOL_FAILED = "tool_failed"
    TOOL_NOT_FOUND = "tool_not_found"
    UNREACHABLE = "unreachable"
    WAIT_TIMEOUT = "wait_timeout"

    # Crash tests
    CLEAN_UP_FAILED = "clean_up_failed"
    DISK_UNAVAILABLE = "disk_unavailable"
    NEEDS_ROOT = "needs_root"
    NO_POINTS = "no_points"
    RECOVER_FAILED = "recover_failed"
    RESET_FAILED = "reset_failed"
    RUN_FAILED = "run_failed"
    SEQUENCE_CHANGED = "sequence_changed"
    SETUP_FAILED = "setup_failed"
    TARGET_UNREACHED = "target_unreached"
    UNPLANNED_DEATH = "unplanned_death"
    VERIFY_FAILED = "verify_failed"

    # Anywhere
    CORRUPT_STATE = "corrupt_state"
    INTERNAL_ERROR = "internal_error"
    INVALID_INPUT = "invalid_input"
    IO_ERROR = "io_error"
    LOCK_TIMEOUT = "lock_timeout"
    MISSING_PYTHON_LIBRARY = "missing_python_library"
    MODULE_FAILED = "module_failed"
    NEWER_FORMAT = "newer_format"
    NO_SPACE = "no_space"
    NOT_FOUND = "not_found"
    PERMISSION_DENIED = "permission_denied"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"

    @property
    def is_bad_runtime(self) -> bool:
        """Whether a runtime was made, and will not do."""
        return self.policy in (Policy.DISCARD, Policy.REFETCH)

    @property
    def is_defect(self) -> bool:
        """Whether the copy of the runtime is at fault, so that a new copy of the same build may work."""
        return self.is_bad_runtime and self is not Code.MISSING_FEATURES

    @classmethod
    def of(cls, text: object) -> Code:
        """The code in a result. Tasks of other collections fail without one."""
        try:
            return cls(str(text))
        except ValueError:
            return cls.MODULE_FAILED


_OS_ERRORS = {
    errno.ENOSPC: (Code.NO_SPACE, "Free some disk space, then run again."),
    errno.EDQUOT: (Code.NO_SPACE, "Free some space or raise the quota, then run again."),
    errno.EACCES: (Code.PERMISSION_DENIED, "Run as the owner (see become), or choose another home."),
    errno.EPERM: (Code.PERMISSION_DENIED, "Run as the owner (see become), or choose another home."),
    errno.EROFS: (Code.PERMISSION_DENIED, "Choose a home on a writable file system."),
    errno.ENOTDIR: (Code.INVALID_INPUT, "A file is where a directory is needed: move it, or choose another path."),
    errno.ENOENT: (Code.NOT_FOUND, "Check the path, then run again."),
}


class BeamError(Exception):
    """A failure: a stable code, its cause, its remedy, and details that become keys of the task's result."""

    def __init__(self, code: Code, cause: str, remedy: str = "", /, **details: t.Any) -> None:
        super().__init__(code, cause, remedy)
        self.code = code
        self.cause = cause
        self.remedy = remedy
        self.details = details

    def __str__(self) -> str:
        return self.message

    @property
    def message(self) -> str:
        return f"{self.cause} {self.remedy}".strip()

    def as_result(self) -> dict[str, object]:
        """As a task reports it."""
        return {**self.details, "error": str(self.code), "msg": self.message}

    def as_record(self) -> dict[str, object]:
        """For another process of ours, which gets the cause and the remedy apart."""
        return {**self.details, "error": str(self.code), "msg": self.cause, "remedy": self.remedy}

    @classmethod
    def from_result(cls, result: t.Mapping[str, t.Any]) -> BeamError:
        """The reverse of as_result() and of as_record()."""
        details = {key: value for key, value in result.items() if key not in ("error", "msg", "remedy")}
        return cls(Code.of(result["error"]), result["msg"], result.get("remedy", ""), **details)


def explain(error: BaseException) -> BeamError:
    """Turn any exception into a BeamError, so that no traceback reaches a user."""
    if isinstance(error, BeamError):
        return error
    if isinstance(error, OSError):
        code, remedy = _OS_ERRORS.get(error.errno or 0, (Code.IO_ERROR, "Check the host's disks, then run again."))
        where = f": {error.filename}" if error.filename else ""
        return BeamError(code, f"{error.strerror or error}{where}.", remedy)
    return BeamError(
        Code.INTERNAL_ERROR, f"Unexpected {type(error).__name__}: {error}.", "Please report this as a bug."
    )
