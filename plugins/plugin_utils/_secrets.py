"""Which of a user's variables hold secrets, as far as their names and forms tell, and masking those in a text."""

from __future__ import annotations

import contextlib
import json
import re
import typing as t

from ansible.errors import AnsibleError

MASK = "********"
_SECRET = re.compile(r"pass|pwd|secret|token|key|cookie|credential|auth|vault|private|(?:^|_)(?:pw|pin)(?:_|$)", re.I)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:(\S+)@")
_SHORTEST = 4  # Masking a shorter text would garble the output, and show what it is.
_SWITCHES = ("true", "false", "none")


def is_secret_name(name: object) -> bool:
    return _SECRET.search(str(name)) is not None


class Secrets:
    """The values of variables with a secret's name, at any depth, and the passwords in URLs."""

    def __init__(self, *variables: t.Mapping[str, t.Any]) -> None:
        values = {text for text in _values(variables, False) if len(text) >= _SHORTEST}
        # Ansible prints results as JSON, and a report puts a message on one line.
        forms = {form for text in values if text.lower() not in _SWITCHES for form in _forms(text)}
        self._forms = sorted(filter(None, forms), key=len, reverse=True)

    def mask(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text


def _forms(text: str) -> tuple[str, ...]:
    return text.strip(), json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], " ".join(text.split())


def _values(value: object, is_secret: bool) -> t.Iterator[str]:
    if isinstance(value, t.Mapping):
        for name, item in value.items():
            yield from _values(item, is_secret or is_secret_name(name))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _values(item, is_secret)
    else:
        with contextlib.suppress(AnsibleError):  # A vaulted value that cannot be decrypted cannot be shown either.
            text = str(value)
            yield from [text] if is_secret else _URL_PASSWORD.findall(text)
