"""URLs as they may be shown and stored."""

from __future__ import annotations

import re


def redact(text: str) -> str:
    """Drop the credentials and the query, which may be a signature, from every URL in a text."""
    return re.sub(r"(\w+://)(?:[^/\s]*@)?([^\s?]*)(?:\?\S*)?", r"\1\2", text)


def secrets_in(url: str) -> set[str]:
    """The parts of a URL that redact() drops."""
    found = re.match(r"\w+://(?:([^/\s]*)@)?[^?]*(?:\?(.+))?", url)
    return {part for part in found.groups() if part} if found else set()
