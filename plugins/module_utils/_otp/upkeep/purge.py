"""Removing all that is ours in a home, and nothing else."""

from __future__ import annotations

import errno
import os
from pathlib import Path

from ..._core.errors import BeamError, Code
from ..._core.intent import Uninstall
from ..._core.plan import plan
from ..._core.shells import HEADER
from ..._host import durable, layout
from ..._host.change import Change
from ..._host.home import Home
from ..._host.jobs import Job
from ..store import usage
from ..store.store import Store
from . import removal
from .host import Host, observe_home

_COURIER_GRACE = 5


def purge(host: Host) -> Change:
    """Fails, removing nothing, while an install, a rollout, a session's hold, a tool or a process needs the home."""
    host.change_in_home(lambda home: _wipe(home, check_mode=True))
    outside = host.change(_all_trees(host.home), home_too=False)
    change = host.change_in_home(lambda home: _wipe(home, host.check_mode))
    change.changed |= outside.changed
    change.after.update(outside.after)
    return change


def _all_trees(home: Home) -> Uninstall:
    store = Store(home)
    return Uninstall(list(dict.fromkeys([*store.trees(), *store.links().values()])))


def _wipe(home: Home, check_mode: bool) -> Change:
    found = _everything(home)
    change = Change(
        bool(found) or _is_empty_shell(home), before={"files": [str(path) for path in found]}, after={"files": []}
    )
    change.values.update(version=None, path=None, tree=None, method=None, digest=None, status="not_installed")
    homes = [home, Home.at(str(home.root / "builder"))]
    if check_mode or not found:
        for one in homes:
            _refuse_in_use(one)
        if not check_mode:
            change.changed = _remove_if_empty(home)
        return change
    with home.lock():
        for one in homes:
            _refuse_in_use(one)
        for directory in home.run_dir.glob("events/*"):
            Job(directory).stop(_COURIER_GRACE)
        for one in homes:
            # Links first, so that a purge that is killed leaves nothing that looks whole and is not.
            store = Store(one)
            for name in store.links():
                durable.remove(one.root / name, "link")
            for tree in store.trees():
                store.discard(tree)
        for path in _everything(home):
            durable.remove(path, "purge")
    _remove_if_empty(home)
    return change


def _is_empty_shell(home: Home) -> bool:
    """Whether only the home's own directory is left, and can be removed."""
    root = home.root
    if not root.is_dir() or root.is_symlink() or root.is_mount():
        return False
    return not os.listdir(root) and os.access(root.parent, os.W_OK)


def _remove_if_empty(home: Home) -> bool:
    if not _is_empty_shell(home):
        return False
    try:
        durable.remove_empty_directory(home.root, "home")
    except OSError as error:
        # A bind mount, a sticky parent, or a file that has just arrived.
        if error.errno not in (errno.EBUSY, errno.EPERM, errno.ENOTEMPTY):
            raise
        return False
    return True


def _refuse_in_use(home: Home) -> None:
    removal.refuse_while_installing(home)
    everything = _all_trees(home)
    plan(everything, observe_home(home, everything))
    companions = sorted(home.root.glob("companions/store/*"))
    if companions and (used := usage.users(companions)):
        path, reason = next(iter(used.items()))
        raise BeamError(Code.IN_USE, f"{path} stays: {reason}.", "End that, then run again.")
    jobs = [*home.run_dir.glob("sessions/*/tools/*/*"), *home.run_dir.glob("otp/job-*")]
    if any(Job(directory).status().state == "running" for directory in jobs):
        raise BeamError(Code.IN_USE, f"A tool or a download is running in {home.root}.", "End it, then run again.")
    if any(home.root.glob("sweepers/*.pyz")):
        raise BeamError(
            Code.IN_USE,
            f"A sweep of the sessions in {home.root} is scheduled.",
            "Run erlmcp.beam.session_backend with state: cleaned and schedule: none first.",
        )


def _everything(home: Home) -> list[Path]:
    """What a purge removes: the contents of a directory come before it, and `run`, with our lock, comes last."""
    found = _ours_in(home.cache_dir, layout.CACHE_DIR) if home.cache_dir != home.root / "cache" else []
    memory = home.memory_dir(home.owner.uid if home.owner else os.geteuid())
    found += [memory] if memory.is_dir() else []
    inside = _ours_in(home.root, layout.HOME)
    found += inside if _is_a_home(home, inside) else []
    return sorted(found, key=lambda path: (path.is_relative_to(home.run_dir), path in _last(home)))


def _last(home: Home) -> tuple[Path, Path]:
    return home.run_dir / "home.lock", home.run_dir


def _is_a_home(home: Home, found: list[Path]) -> bool:
    """Names such as logs/ and sessions/lock prove nothing: otp_home may name another program's directory by mistake."""
    signs = (home.run_dir / "home.lock", home.root / "sessions/sessions.db", home.root / "events/mailboxes")
    if any(sign in found for sign in signs) or Store(home).trees() or any(home.root.glob("cache/downloads/OTP-*")):
        return True
    # What a killed purge leaves at the very end: empty directories of ours, and nothing else.
    return all(path.is_dir() for path in found) and all(path in found for path in home.root.glob("*"))


def _is_managed(path: Path) -> bool:
    """For the names that others use too."""
    if layout.must_be_link(path.name):
        return path.name in Store(Home.at(str(path.parent))).links()
    if path.name in ("env.sh", "env.fish"):
        return path.is_file() and path.read_bytes().startswith(HEADER.encode())
    return True


def _ours_in(directory: Path, contents: layout.Layout) -> list[Path]:
    found: list[Path] = []
    for name, below in layout.managed(os.listdir(directory) if directory.is_dir() else [], contents):
        path = directory / name
        if below is None:
            if _is_managed(path):
                found.append(path)
        elif path.is_dir():
            inside = _ours_in(path, below)
            only_ours = all(path / entry in inside for entry in os.listdir(path))
            found += [*inside, path] if only_ours and not path.is_symlink() and not path.is_mount() else inside
    return found
