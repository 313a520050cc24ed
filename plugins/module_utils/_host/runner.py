"""Running a program or a function in a child process, to its end, and collecting what it says.

Long work that must be stoppable is the supervisor's.
"""

from __future__ import annotations

import json
import os
import subprocess
import typing as t
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import BeamError, Code, explain

_T = t.TypeVar("_T")


@dataclass(frozen=True)
class Finished:
    code: int  # the exit status; minus the signal's number after a signal
    stdout: bytes
    stderr: bytes
    timed_out: bool = False

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def complaint(self) -> str:
        """stderr, on one line."""
        return " ".join(self.stderr.decode(errors="replace").split())


def environment(**more: str) -> dict[str, str]:
    """This process's, with messages that can be parsed, and with sbin, without which dpkg refuses to run."""
    return {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]), "LC_ALL": "C", **more}


def run(
    argv: t.Sequence[object],
    *,
    env: t.Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes | t.IO[bytes] = b"",
    stdout: t.IO[bytes] | None = None,
    merged: bool = False,
    timeout: float | None = None,
    detached: bool = False,
) -> Finished:
    """Raises OSError if the program cannot be started. One that times out is killed, and reported as failed.

    `merged` sends stderr where stdout goes. A `detached` program has no terminal, and outlives a lost connection.
    """
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words,
            env=environment() if env is None else env,
            cwd=cwd,
            input=stdin if isinstance(stdin, bytes) else None,
            stdin=None if isinstance(stdin, bytes) else stdin,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.STDOUT if merged else subprocess.PIPE,
            timeout=timeout,
            start_new_session=detached,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Finished(1, b"", f"{words[0]} did not finish in {timeout:g} s".encode(), timed_out=True)
    return Finished(done.returncode, done.stdout or b"", done.stderr or b"")


def in_child(work: t.Callable[[], _T]) -> _T:
    """Return what `work` returns, which must be JSON, or raise its error."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            os.close(reader)
            try:
                answer = json.dumps({"result": work()})
            except Exception as error:
                answer = json.dumps({"error": explain(error).as_record()})
            with open(writer, "wb") as stream:
                stream.write(f"{answer}\n".encode())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        reply = pipe.readline()
    os.waitpid(pid, 0)
    if not reply.endswith(b"\n"):
        raise BeamError(Code.WORKER_CRASHED, "A process of this task was killed.", "Run again.")
    parsed = json.loads(reply)
    if "error" in parsed:
        raise BeamError.from_result(parsed["error"])
    return t.cast("_T", parsed["result"])
