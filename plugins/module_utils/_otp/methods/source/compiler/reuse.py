"""Reusing the results of earlier builds: ccache for C and C++, and the same idea for Erlang modules."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import tempfile
import typing as t
from pathlib import Path

from .toolchain import compilers

# With a list of headers from -MD, a miss costs no second run of the preprocessor.
_WRAPPER = """#!/bin/sh
case " $* " in *" -c "*) exec {ccache} {compiler} -MD "$@" ;; esac
exec {compiler} "$@"
"""
_NAMED_FILE = re.compile(rb'(?:^\s*-\s*include(?:_lib)?\s*\(\s*|\{\s*file\s*,\s*)"([^"\n]+)"', re.M)
# These two are part of the bootstrap compiler, and so of every key. Other transforms are not followed.
_TRANSFORM = re.compile(rb"(?:parse|core)_transform\s*,(?!\s*(?:ms_transform|sys_pre_attributes)\b)")
_COMPILERS_KEPT = 3


class ErlcCall(t.NamedTuple):
    """One call of erlc, with the directories that it puts before and after the code path."""

    cwd: str
    before: list[str]
    after: list[str]
    args: list[str]


def ccache(top: Path, env: dict[str, str], directory: Path) -> dict[str, str]:
    """What to add to the environment of make, in a configured tree, to compile through ccache."""
    wrappers = Path(tempfile.mkdtemp(prefix="ccache-", dir=top.parent))
    for name in {command.split()[0] for command in compilers(env)} - {"ccache"}:
        if "/" not in name and (compiler := shutil.which(name, path=env["PATH"])):
            program = shlex.quote(shutil.which("ccache", path=env["PATH"]) or "ccache")
            (wrappers / name).write_text(_WRAPPER.format(ccache=program, compiler=shlex.quote(compiler)))
            (wrappers / name).chmod(0o755)
    return {
        "CCACHE_MAXSIZE": "500M",
        **env,
        "PATH": f"{wrappers}{os.pathsep}{env['PATH']}",
        "CCACHE_DIR": str(directory),
        "CCACHE_TEMPDIR": str(wrappers / "tmp"),
        "CCACHE_BASEDIR": str(top),
        "CCACHE_NOHASHDIR": "1",
        "CCACHE_DEPEND": "1",
        "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
    }


class Beams:
    """Compiled modules, keyed by the compiler, its arguments, the source, and every file that the source may read."""

    def __init__(self, top: Path, env: dict[str, str], directory: Path) -> None:
        self.top, self.directory = top, directory / "beam"
        self.options = env.get("ERL_COMPILER_OPTIONS", "")
        self.shelf: Path | None = None
        self.scanned: dict[tuple[str, int, int], tuple[bytes, list[str], bool]] = {}
        self.reused = 0

    def make(self, job: ErlcCall, compile_it: t.Callable[[ErlcCall], bool]) -> bool:
        key = self._key(job)
        beam = Path(job.cwd, *_values(job.args, "-o")[-1:], Path(job.args[-1]).stem + ".beam")
        if key is None or beam.exists():
            return compile_it(job)
        entry = self._shelf() / key
        with contextlib.suppress(OSError):
            kept = entry.read_bytes()
            if kept[:32] == hashlib.sha256(kept[32:]).digest():  # Entries are not synced, so a crash may tear one.
                _replace(beam, kept[32:])
                self.reused += 1
                return True
        if not compile_it(job):
            return False
        with contextlib.suppress(OSError):
            data = beam.read_bytes()
            entry.write_bytes(hashlib.sha256(data).digest() + data)
        return True

    def _shelf(self) -> Path:
        """The directory for this compiler. Found late: a release archive makes its bootstrap system in the build."""
        if self.shelf is None:
            # Of the version, a module can see only ?OTP_RELEASE. So the next patch release finds the same shelf.
            major = (self.top / "OTP_VERSION").read_bytes().partition(b".")[0]
            digest = hashlib.sha256(b"1" + self.options.encode() + major)
            for directory in (
                "bootstrap/lib/compiler",
                "bootstrap/lib/kernel",
                "bootstrap/lib/stdlib",
                "erts/preloaded",
            ):
                for path in sorted((self.top / directory / "ebin").glob("*.beam")):
                    digest.update(path.read_bytes())
            shelf = self.directory / digest.hexdigest()[:32]
            with contextlib.suppress(OSError):
                shelf.mkdir(parents=True, exist_ok=True)
                os.utime(shelf)
                for old in sorted(self.directory.iterdir(), key=os.path.getmtime)[:-_COMPILERS_KEPT]:
                    shutil.rmtree(old)
            self.shelf = shelf
        return self.shelf

    def _key(self, job: ErlcCall) -> str | None:
        """None for a call whose inputs or outputs cannot all be told."""
        source, line = job.args[-1], "\0".join([job.cwd, *job.before, *job.after, *job.args])
        if [arg for arg in job.args if arg.endswith(".erl")] != [source] or re.search(r"\0-M|makedep", line):
            return None
        if _TRANSFORM.search(os.fsencode(line + self.options)):
            return None
        digest = hashlib.sha256(self._placeless(os.fsencode(line)))
        source = os.path.join(job.cwd, source)
        # All places where the preprocessor may look, not only the first: too many inputs cost nothing but a miss.
        directories = [".", os.path.dirname(source), *_values(job.args, "-I"), f"{self.top}/bootstrap/lib"]
        directories += [f"{path}/{up}" for path in (*job.before, *job.after) for up in ("..", "../..")]
        files = [os.path.realpath(source)]
        for path in files:
            content, names, transformed = self._scan(path)
            if transformed or any(name.startswith("$") for name in names):
                return None
            digest.update(self._placeless(os.fsencode(path)) + content)
            for name in names:
                places = (os.path.join(job.cwd, directory, name) for directory in (os.path.dirname(path), *directories))
                files += sorted({os.path.realpath(place) for place in places if os.path.isfile(place)} - set(files))
        return digest.hexdigest()

    def _scan(self, path: str) -> tuple[bytes, list[str], bool]:
        status = os.stat(path)
        stamp = (path, status.st_mtime_ns, status.st_size)
        if stamp not in self.scanned:
            text = Path(path).read_bytes()
            names = [os.fsdecode(name) for name in _NAMED_FILE.findall(text)]
            self.scanned[stamp] = hashlib.sha256(self._placeless(text)).digest(), names, bool(_TRANSFORM.search(text))
        return self.scanned[stamp]

    def _placeless(self, data: bytes) -> bytes:
        return data.replace(bytes(self.top), b"$ERL_TOP")


def _values(args: list[str], flag: str) -> list[str]:
    """The values of a flag, written as `-Ivalue` or as `-I value`."""
    return [arg[len(flag) :] or following for arg, following in zip(args, args[1:]) if arg.startswith(flag)]


def _replace(path: Path, data: bytes) -> None:
    """Another compiler may load the module at any moment."""
    partial = path.with_suffix(".bea#")
    partial.write_bytes(data)
    partial.replace(path)
