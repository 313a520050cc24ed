"""Trees and attempts are named <version>-<digest of the request><6 digits>, so each tells which request it serves."""

from __future__ import annotations

import os
import re
import typing as t

from ..._host.errors import BeamError, Code
from .versions import EXACT_PATTERN

_NAME = re.compile(rf"(?P<request>(?P<version>{EXACT_PATTERN})-[0-9a-f]{{8}})[0-9a-f]{{6}}")
_MOST_TREES = 256  # of one request in one home


class Name(t.NamedTuple):
    request: str
    version: str

    @classmethod
    def parse(cls, name: str) -> Name:
        found = _NAME.fullmatch(name)
        if not found:
            raise BeamError(
                Code.INVALID_INPUT, f"{name!r} is not an attempt.", "Pass the value that otp_attempt returned."
            )
        return cls(found["request"], found["version"])


def is_name(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


def is_numbered(tree: str) -> bool:
    """Whether tree_name() made this name. 1.0.0 ended a tree's name with random digits."""
    return is_name(tree) and int(tree[-6:], 16) < _MOST_TREES


def placeholder(version: str) -> str:
    """A name for a tree of which only the version is known yet."""
    return tree_name(f"{version}-{'0' * 8}", 0)


def attempt_id(request_name: str) -> str:
    return request_name + os.urandom(3).hex()


def tree_name(request_name: str, number: int) -> str:
    """Not random: Dialyzer's PLTs and other caches record the runtime's path, and should find it again."""
    return f"{request_name}{number:06x}"
