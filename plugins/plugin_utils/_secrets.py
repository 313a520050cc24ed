"""Which of a user's variables hold secrets, as far as their names tell."""

from __future__ import annotations

import re

_SECRET = re.compile(r"pass|pwd|secret|token|key|cookie|credential|auth|vault|private|(?:^|_)(?:pw|pin)(?:_|$)", re.I)


def is_secret_name(name: object) -> bool:
    return _SECRET.search(str(name)) is not None
