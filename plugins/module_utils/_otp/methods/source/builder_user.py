"""Whom a build runs as: configure and make are other people's scripts, and do not need root."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
from pathlib import Path

from ...._core.errors import BeamError, Code
from ...._core.owners import User
from ...._host import privilege, processes
from ...._host.runner import in_child

# Debian's policy, systemd and Red Hat all leave the ids just below nobody's unassigned.
_SPARE_IDS = range(65533, 65519, -1)


def choose(name: str | None) -> User | None:
    """The user to become, or None to stay as we are."""
    if privilege.has_left_root():
        return None  # In a home that is not root's, its owner builds.
    if name:
        try:
            user = pwd.getpwnam(name)
        except KeyError:
            raise BeamError(
                Code.INVALID_INPUT, f"build_user: the host has no user {name!r}.", "Name one it has."
            ) from None
        if user.pw_uid == os.geteuid():
            return None
        if os.geteuid() != 0:
            raise BeamError(
                Code.PERMISSION_DENIED, f"build_user: only root can become {name}.", "Use become, or unset it."
            )
        return User.of(user.pw_uid)
    if os.geteuid() != 0:
        return None
    with contextlib.suppress(KeyError, ValueError):
        if uid := int(os.environ.get("SUDO_UID", "0")) or _first_ancestor_not_root():
            return User.of(pwd.getpwuid(uid).pw_uid)
    # Not nobody, as whom other services run: they could change the build.
    taken = {entry.pw_uid for entry in pwd.getpwall()} | {entry.gr_gid for entry in grp.getgrall()}
    return User.of(next((uid for uid in _SPARE_IDS if uid not in taken), _SPARE_IDS[0]))


def refuse_unreachable(user: User, directories: list[Path]) -> None:
    """Before any download. The build's own directories are yet to be made, below these."""

    def try_it() -> None:
        _become(user)
        for directory in directories:
            if not os.access(directory, os.X_OK):
                raise _unreachable(user, directory)

    in_child(try_it)


def become(user: User, needed: list[Path]) -> None:
    _become(user)
    for directory in needed:
        if not os.access(directory, os.W_OK | os.X_OK):
            raise _unreachable(user, directory)


def _become(user: User) -> None:
    try:
        privilege.become(user)
    except OSError as error:  # As in a container that has only one user id.
        cause = f"The build cannot run as the user {user.name}: {error.strerror}."
        raise BeamError(Code.PERMISSION_DENIED, cause, "Set otp_build_user to another user, or to root.") from None


def _unreachable(user: User, directory: Path) -> BeamError:
    return BeamError(
        Code.PERMISSION_DENIED,
        f"The build runs as the user {user.name}, who cannot reach {directory}.",
        "Choose a home that all may enter, or set build_user (otp_build_user in the role) to root.",
    )


def _first_ancestor_not_root() -> int:
    """su and doas leave no variable, but the login's shell is still above us."""
    process = processes.find(os.getppid())
    while process and process.pid > 1:
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
            if uid := int(status.partition("\nUid:")[2].split()[0]):
                return uid
        process = processes.find(process.parent)
    return 0
