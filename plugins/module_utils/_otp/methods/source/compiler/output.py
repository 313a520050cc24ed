"""Running a build's commands: all output goes to the log, and what explains a failure is kept."""

from __future__ import annotations

import os
import re
import select
import shlex
import subprocess
import typing as t
from pathlib import Path

from ....._core.errors import BeamError, Code

_LINE_BYTES = 2000
_ERROR = re.compile(
    r"(^|: )(fatal error|error|ERROR|Error|internal compiler error):|undefined reference to|: (command )?not found$"
    r"|^\S+\.[ehxy]rl:\d+(:\d+)?: (?!Warning)|^escript: |[Ii]nit terminating|Permission denied$|^Can't locate "
)
_CONFIGURE_ERROR = re.compile(r"^(configure: error|ERROR):")
_MAKE_ERROR = re.compile(r"^g?make(\[\d+\])?: \*\*\* (?!Waiting)")
_NO_SPACE = re.compile(r"no space left on device|disk quota exceeded|\benospc\b", re.I)
_NO_MEMORY = re.compile(
    r"Killed signal terminated program|internal compiler error: Killed|unable to execute command: Killed"
    r"|\] (Killed|Error 137)|virtual memory exhausted|out of memory allocating|Cannot allocate (\d+ bytes of )?memory"
)


class CommandOutput:
    """How a command ended. It holds a few lines, whatever the size of the output."""

    def __init__(self) -> None:
        self.code = 0
        self.no_space = self.no_memory = self.last = ""
        self._errors: dict[int, str] = {}

    def read(self, line: str) -> None:
        if not line:
            return
        if _CONFIGURE_ERROR.match(line):  # configure's probes print errors that do not matter.
            self._errors.setdefault(0, line)
        elif _MAKE_ERROR.match(line):
            self._errors.setdefault(2, f"{self.last} ({line})" if self.last else line)
        elif _ERROR.search(line):
            self._errors.setdefault(1, line)
        self.no_space = self.no_space or (line if _NO_SPACE.search(line) else "")
        self.no_memory = self.no_memory or (line if _NO_MEMORY.search(line) else "")
        self.last = line

    def error(self, phase: str) -> BeamError:
        first = self._errors[min(self._errors)] if self._errors else self.last or f"exit status {self.code}"
        first, code, remedy = first[:500], Code.BUILD_FAILED, ""
        if self.no_space:
            first, code, remedy = self.no_space, Code.NO_SPACE, "Free some disk space, then run again."
        elif self.no_memory:
            first = self.no_memory
            remedy = "A compiler ran out of memory even with one job. Add memory or swap, or build on a larger host."
        cause = f"The build failed in {phase}: {first.rstrip('.')}."
        return BeamError(code, cause, remedy, phase=phase, first_error=first)


def note(log: t.BinaryIO, text: str) -> None:
    log.write(f"+ {text}\n".encode(errors="replace"))
    log.flush()


def run(
    argv: list[str], cwd: Path, env: dict[str, str], log: t.BinaryIO, watch: t.Callable[[str], None] | None = None
) -> CommandOutput:
    note(log, shlex.join(argv))
    outcome = CommandOutput()
    try:
        process = subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except (FileNotFoundError, PermissionError) as error:
        hint = " (is the build directory mounted noexec?)" if isinstance(error, PermissionError) else ""
        outcome.code, outcome.last = 127, f"cannot run {argv[0]}: {error.strerror}{hint}"
        return outcome
    with process:
        for line in _lines(process, log):
            outcome.read(line)
            if watch:
                watch(line)
    outcome.code = process.returncode
    return outcome


def _lines(process: subprocess.Popen[bytes], log: t.BinaryIO) -> t.Iterator[str]:
    pipe, rest, reads_left = t.cast("t.IO[bytes]", process.stdout).fileno(), b"", 32
    # A daemon that the command started may hold the pipe open, or write to it, for ever.
    while reads_left:
        ended = process.poll() is not None
        reads_left -= ended
        if not select.select([pipe], [], [], 0 if ended else 0.2)[0]:
            if ended:
                break
            continue
        if not (chunk := os.read(pipe, 65536)):
            break
        log.write(chunk)
        log.flush()
        *whole, rest = (rest + chunk).split(b"\n")
        rest = rest[:_LINE_BYTES]
        for line in whole:
            yield line[:_LINE_BYTES].decode(errors="replace").strip()
    yield rest.decode(errors="replace").strip()
