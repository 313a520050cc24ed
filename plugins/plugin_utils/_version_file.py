"""The versions that a project's .tool-versions, mise.toml or mise.lock asks for."""

from __future__ import annotations

import os
import re
import typing as t

from ..module_utils._core.errors import BeamError, Code
from ..module_utils._core.versions import Wanted

_LIMIT = 2**20
_BACKENDS = ("", "core:", "asdf:")
_PREFIX = re.compile(r"(?:prefix|latest):(\d+(?:\.\d+)*)\.?")


def read_version_file(path: str | os.PathLike[str]) -> str:
    """An exact version or a range, as Wanted.parse reads it. Of several on one line, the first is the one in use."""
    text = _read(path)
    is_toml = _is_toml(path, text)
    versions = {_version(f"{path}, {where}", value): where for where, value in _entries(path, text, "erlang")}
    if not versions:
        example = 'erlang = "28.3.1" under [tools]' if is_toml else 'the line "erlang 28.3.1"'
        raise BeamError(Code.INVALID_INPUT, f"{path} names no Erlang version.", f"Add {example}.")
    if len(versions) > 1:
        choices = " and ".join(f"{version} ({where})" for version, where in versions.items())
        raise BeamError(Code.INVALID_INPUT, f"{path} names Erlang more than once: {choices}.", "Keep one.")
    (version,) = versions
    # To mise, 27.3 is also the start of 27.3.4.10.
    fitting = (one for one in _locked(path, "erlang") if Wanted.parse(version).accepts(one) or _begins(one, version))
    return next(fitting, version)


def version_of_tool(path: str | os.PathLike[str], tool: str) -> str | None:
    """What the file says of another tool, such as elixir."""
    named = next((str(value) for _where, value in _entries(path, _read(path), tool)), None)
    if not named:
        return None
    fitting = (one for one in _locked(path, tool) if named == "latest" or _begins(one, named.removeprefix("prefix:")))
    return next(fitting, named)


def _begins(version: str, start: str) -> bool:
    return f"{version}.".startswith(f"{start}.")


def _locked(path: str | os.PathLike[str], tool: str) -> list[str]:
    """mise records beside mise.toml the exact version that it chose for each one that is asked for."""
    name, suffix = os.path.splitext(os.path.expanduser(path))
    if suffix.lower() != ".toml":
        return []
    for lock in (f"{name}.lock", os.path.join(os.path.dirname(name), "mise.lock")):
        if os.path.isfile(lock):
            return [str(value) for _where, value in _mise_entries(lock, _read(lock), tool, every=True)]
    return []


def _is_toml(path: str | os.PathLike[str], text: str) -> bool:
    return os.fspath(path).lower().endswith(".toml") or bool(re.search(r"^\s*\[\[?tools[].]", text, re.M))


def _entries(path: str | os.PathLike[str], text: str, tool: str) -> t.Iterator[tuple[str, object]]:
    return _mise_entries(path, text, tool) if _is_toml(path, text) else _asdf_entries(text, tool)


def _names(tool: str) -> list[str]:
    return [backend + tool for backend in _BACKENDS]


def _read(path: str | os.PathLike[str]) -> str:
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            data = stream.read(_LIMIT + 1)
    except OSError as error:
        raise BeamError(
            Code.INVALID_INPUT,
            f"Cannot read the version file {path} on the controller: {error.strerror}.",
            "Check the path.",
        ) from None
    if len(data) > _LIMIT:
        raise BeamError(Code.INVALID_INPUT, f"{path} is too large to be a version file.", "Check the path.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:  # UTF-16 with no byte order mark is valid UTF-8.
        raise BeamError(Code.INVALID_INPUT, f"{path} is in another encoding than UTF-8.", "Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", re.sub("[\ufeff\u200b\x1a]", "", text).replace("\xa0", " "))


def _asdf_entries(text: str, tool: str) -> t.Iterator[tuple[str, object]]:
    for number, line in enumerate(text.split("\n"), 1):
        words = line.partition("#")[0].split()
        if words and words[0].lower() in _names(tool):
            # What follows a stray space, as in "27 .3", is no fallback version.
            is_list = all(word[0].isalnum() for word in words[2:])
            yield f"line {number}", " ".join(words[1:2] if is_list else words[1:])


def _mise_entries(
    path: str | os.PathLike[str], text: str, tool: str, every: bool = False
) -> t.Iterator[tuple[str, object]]:
    """Of a list of versions only the first, which is the one in use, unless `every`."""
    try:
        import tomllib  # ansible-core 2.16 also runs on Python 3.10, which lacks it.
    except ImportError:
        raise BeamError(
            Code.MISSING_PYTHON_LIBRARY,
            f"Reading {path} needs Python 3.11 or later on the controller.",
            "Run Ansible with that, or give otp_version or a .tool-versions file.",
        ) from None
    try:
        tools = tomllib.loads(text).get("tools")
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BeamError(
            Code.INVALID_INPUT,
            f"{path} is not valid TOML: {error}.",
            'Correct it; a version needs quotes, as in erlang = "28.3.1".',
        ) from None
    for name, value in tools.items() if isinstance(tools, dict) else ():
        if name.lower() in _names(tool):
            listed = value if isinstance(value, list) and value else [value]
            for one in listed if every else listed[:1]:
                if isinstance(one, dict):
                    yield f"tools.{name}", f"prefix:{one['prefix']}" if "prefix" in one else one.get("version", one)
                else:
                    yield f"tools.{name}", one


def _version(where: str, value: object) -> str:
    if isinstance(value, float):
        raise BeamError(
            Code.INVALID_VERSION,
            f"{where}: {value} is a TOML number, which may have lost a zero (28.10 reads as 28.1).",
            "Put it in quotes.",
        )
    if isinstance(value, str) and (prefix := _PREFIX.fullmatch(value.strip())):
        value = f"{prefix[1]}.x"
    if isinstance(value, str) and re.match(r"(ref|path|sub-[\d.]+):|system$", value):
        raise BeamError(
            Code.INVALID_VERSION,
            f"{where}: {value!r} does not name a release.",
            'Write a version such as "28.3.1" there, or set otp_version.',
        )
    try:
        return str(Wanted.parse(value))
    except BeamError as error:
        raise BeamError(error.code, f"{where}: {error.cause}", error.remedy) from None
