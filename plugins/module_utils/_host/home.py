"""A home that may be created and changed, and the names that we manage in it. It may have other files too."""

from __future__ import annotations

import contextlib
import fnmatch
import typing as t

from .._core.errors import BeamError, Code
from .._core.home import ReadOnlyHome, notes_dir
from .._core.owners import owner_on_the_way
from . import durable
from .locks import locked

# For each pattern: None if all that is below such an entry is managed, or else the patterns of what is.
Layout = t.Mapping[str, t.Optional["Layout"]]

_TREE = "[0-9]*-" + "[0-9a-f]" * 14

BUILD_LAYOUT: Layout = {_TREE: None}
CACHE_LAYOUT: Layout = {
    "downloads": {"OTP-*_*": None, ".OTP-*_*": None},
    "ccache-[0-9]*": None,
    "user-home": None,
    "otp-manager.state": None,
    ".otp-manager.state.draft": None,
}
_RECORDS = ("rollout.json", "service.json", "provided.json", "history.json", "relinks.json")
_TOP_FILES = ("current", "previous", "otp-[0-9]*", "env.sh", "env.fish", *_RECORDS)
_ONE_HOME: Layout = {
    **dict.fromkeys(_TOP_FILES),
    **dict.fromkeys(f".{name}.draft" for name in _TOP_FILES),
    "store": {_TREE: None},
    "build": BUILD_LAYOUT,
    "cache": CACHE_LAYOUT,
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
HOME_LAYOUT: Layout = {**_ONE_HOME, "builder": _ONE_HOME}

# In a home these are always symbolic links. A directory with such a name is somebody else's.
_LINKS = ("current", "previous", "otp-[0-9]*")


class Home(ReadOnlyHome):
    def create(self) -> None:
        durable.make_dirs(self.root, "home")
        if not self.run_dir.is_dir() and (intruder := owner_on_the_way(self.root)):
            raise BeamError(
                Code.PERMISSION_DENIED, f"{intruder.name} created {self.root} while this task ran.", "Run again."
            )
        durable.make_dirs(self.run_dir, "home")

    def create_notes_dir(self) -> None:
        self.create()
        notes_dir(self).mkdir(exist_ok=True)

    @contextlib.contextmanager
    def lock(self) -> t.Iterator[None]:
        """Held briefly for every change to the store, its links, the state and the holds."""
        self.create()
        with locked(self.run_dir / "home.lock"):
            yield


def managed_entries(names: t.Iterable[str], layout: Layout | None) -> list[tuple[str, Layout | None]]:
    """Those of a directory's entries that we manage, each with its own layout."""
    if layout is None:
        return [(name, None) for name in sorted(names)]
    found = {name: layout[pattern] for pattern in layout for name in fnmatch.filter(names, pattern)}
    return sorted(found.items())


def must_be_link(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _LINKS)
