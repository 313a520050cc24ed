"""The names that we manage in a home. A home may be a directory that has other files too."""

from __future__ import annotations

import fnmatch
import typing as t

# For each pattern: None if all that is below such an entry is managed, or else the patterns of what is.
Layout = t.Mapping[str, t.Optional["Layout"]]

_TREE = "[0-9]*-" + "[0-9a-f]" * 14

BUILD_DIR: Layout = {_TREE: None}
CACHE_DIR: Layout = {
    "downloads": {"OTP-*_*": None, ".OTP-*_*": None},
    "ccache-[0-9]*": None,
    "user-home": None,
    "otp-manager.state": None,
    ".otp-manager.state.draft": None,
}
_RECORDS = ("rollout.json", "service.json", "provided.json", "history.json")
_TOP_FILES = ("current", "previous", "otp-[0-9]*", "env.sh", "env.fish", *_RECORDS)
_ONE_HOME: Layout = {
    **dict.fromkeys(_TOP_FILES),
    **dict.fromkeys(f".{name}.draft" for name in _TOP_FILES),
    "store": {_TREE: None},
    "build": BUILD_DIR,
    "cache": CACHE_DIR,
    "logs": {"build-[0-9]*.log": None, "rollout.log": None},
    "companions": {"store": None, "bin": None, "*-otp-[0-9]*": None},
    "holds": {"[0-9]*": None},
    "events": {"handlers": None, "mailboxes": None, "intents": None, "lock": None},
    "sessions": {"sessions.db*": None, ".sessions.db*": None, "lock": None},
    "sweepers": {"*.pyz*": None},
    "run": {
        **dict.fromkeys(f"{name}.lock" for name in ("home", "companions", "rollout", "provided")),
        **dict.fromkeys(("otp", "events", "sessions", "rollout-claim", "rollout-turn")),
    },
}
HOME: Layout = {**_ONE_HOME, "builder": _ONE_HOME}

# In a home these are always symbolic links. A directory with such a name is somebody else's.
LINKS = ("current", "previous", "otp-[0-9]*")


def managed(names: t.Iterable[str], layout: Layout | None) -> list[tuple[str, Layout | None]]:
    """Those of a directory's entries that we manage, each with its own layout."""
    if layout is None:
        return [(name, None) for name in sorted(names)]
    found = {name: layout[pattern] for pattern in layout for name in fnmatch.filter(names, pattern)}
    return sorted(found.items())


def must_be_link(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in LINKS)
