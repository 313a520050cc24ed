"""Running a function in a child process, where it may change what must not change in ours."""

from __future__ import annotations

import json
import os
import typing as t

from .._core.errors import BeamError, Code, explain

_T = t.TypeVar("_T")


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
