"""Asking an Erlang port mapper which nodes are registered with it."""

from __future__ import annotations

import re
import socket

_NAMES_REQUEST = b"\0\1n"  # The answer is epmd's port in four bytes, then a line for each node.
_PORT_SIZE = 4
_LARGEST_ANSWER = 2**20
_TIMEOUT = 2


def registered(port: int) -> dict[str, int] | None:
    """Return the port of each node by its name, or None if no epmd answers."""
    try:
        return _ask(port)
    except (OSError, OverflowError):
        return None


def may_have_nodes(port: int) -> bool:
    """Return false if the epmd has no node, or does not listen. One that is only slow to answer may have nodes."""
    try:
        return _ask(port) != {}
    except (ConnectionRefusedError, OverflowError):
        return False
    except OSError:
        return True


def _ask(port: int) -> dict[str, int] | None:
    # Whatever addresses it is given, epmd listens on loopback too.
    with socket.create_connection(("127.0.0.1", port), _TIMEOUT) as peer, peer.makefile("rb") as stream:
        peer.sendall(_NAMES_REQUEST)
        answer = stream.read(_LARGEST_ANSWER)
    lines = answer[_PORT_SIZE:].decode(errors="replace")
    nodes = {name: int(number) for name, number in re.findall(r"^name (.*) at port (\d+)$", lines, re.MULTILINE)}
    return nodes if len(answer) >= _PORT_SIZE else None
