"""Which handlers a home has."""

from __future__ import annotations

import contextlib
import os
import syslog
import typing as t

from .._core.errors import explain
from .._host.home import Home


def handler_names(home: Home) -> list[str]:
    try:
        files = os.listdir(home.root / "events/handlers")
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # Only the home's owner has handlers.
        return []
    return sorted(name.removesuffix(".json") for name in files if name.endswith(".json"))


def has_handlers(home: Home) -> bool:
    return bool(handler_names(home))


@contextlib.contextmanager
def log_errors(name: str) -> t.Iterator[None]:
    """A fault in announcing must not undo or fail the work that is announced, so it goes to the system log."""
    try:
        yield
    except Exception as error:
        syslog.syslog(syslog.LOG_ERR, f"erlmcp.beam could not queue {name}: {explain(error).message!r}")
