"""Our own code: reading it while that is still possible, and packing it to run without Ansible."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import re
import sys
import types
import typing as t
import zipfile

_ROOT = __name__.rsplit(".", 2)[0]
_LATE_LIBRARY = re.compile(r"^ +import ([\w.]+)$", re.MULTILINE)
_CODECS = ("encodings.ascii", "encodings.cp437", "encodings.idna", "encodings.latin_1", "encodings.utf_8_sig")

_sources: dict[str, str] = {}


def preload(libraries: bool = False) -> None:
    """Read our source now, for pack(): a job outlives the module's zip file.

    A process that leaves root may be unable to read that, or Python's own files. With `libraries`, the libraries
    that our functions import only when they need them are loaded too.
    """
    _sources.update({module.__name__: source_of(module) for module in _loaded() if module.__name__ not in _sources})
    if libraries:
        for name in {*_CODECS, *(name for text in _sources.values() for name in _late_libraries(text))}:
            with contextlib.suppress(ImportError):  # Optional: the code that needs it says so.
                importlib.import_module(name)


def pack(packages: tuple[str, ...], main: str = "", more: t.Mapping[str, str] | None = None) -> bytes:
    """A zip of the loaded parts of these packages, below the name `beam`, and of the files in `more`.

    The same code gives the same bytes.
    """
    preload()
    files = {"__main__.py": main, "beam/__init__.py": "", **(more or {})}
    for module in _loaded():
        path = module.__name__.removeprefix(f"{_ROOT}.").replace(".", "/")
        if path.partition("/")[0] in packages:
            name = f"beam/{path}/__init__.py" if hasattr(module, "__path__") else f"beam/{path}.py"
            files[name] = _sources[module.__name__]
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


def source_of(module: types.ModuleType) -> str:
    loader = getattr(module, "__loader__", None)
    source = (loader.get_source(module.__name__) if loader and hasattr(loader, "get_source") else None) or ""
    return source.decode() if isinstance(source, bytes) else source  # Ansible's loader for collections gives bytes.


@functools.cache  # One task may change its user several times.
def _late_libraries(source: str) -> list[str]:
    return _LATE_LIBRARY.findall(source)


def _loaded() -> list[types.ModuleType]:
    return [module for name, module in list(sys.modules.items()) if name.startswith(f"{_ROOT}.")]
