"""Which files patches change."""

from __future__ import annotations

import re
import typing as t

from .options import BuildOptions

_TARGET = re.compile(r'^(?:\+\+\+|---|\*\*\*) "?[^/\s]*/([^\t\r\n"]+)', re.MULTILINE)
_NATIVE = (".c", ".h", ".cc", ".cpp", ".hpp", ".md")


def patched_files(texts: t.Iterable[str]) -> list[str]:
    """Relative to the top of the source."""
    return sorted({name.strip() for text in texts for name in _TARGET.findall(text)} - {"dev/null"})


def changes_erlang_code(options: BuildOptions, patched: t.Iterable[str]) -> bool:
    """Whether the modules that come compiled with the source are out of date."""
    return options.changes_erlang_code or any(not name.endswith(_NATIVE) for name in patched)
