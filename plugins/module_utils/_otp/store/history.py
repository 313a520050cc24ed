"""Changing what a home remembers of earlier switches. Do it as the home's owner."""

from __future__ import annotations

from ..._core.history import History, Release, history_file, read_history
from ..._core.tree import Tree
from ..._host.durable import write_record
from ..._host.home import Home


def note_rollback(home: Home, tree: Tree) -> None:
    """Record that this runtime was rolled back, so that `patch` does not choose it again. This takes the lock."""
    with home.lock():
        write(home, read_history(home).with_rollback(Release.of(tree, tree.record())))


def note_lock(home: Home, tree: Tree) -> None:
    """Record that a lock file names this tree, which was active already. This takes the lock."""
    with home.lock():
        history = read_history(home)
        write(home, history._replace(locked=history.locked | {tree.path.name}))


def write(home: Home, history: History) -> None:
    """Call with the home's lock held."""
    if history != read_history(home):
        write_record(history_file(home), history.as_record(), "history")
