"""The one process supervisor: run a worker, watch it, and leave none of its descendants behind.

The calling process adopts every orphan below it and ends all of them, so it must have no other children.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import time
import typing as t
from dataclasses import dataclass

from .._core.errors import BeamError, Code, explain
from . import processes
from .runner import in_child

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36
_WATCH_INTERVAL = 0.1
_stop_asked = False
_dedicated = 0  # Our pid, if this process exists only to supervise.
_worker = 0  # Our pid, if we are a worker.


@dataclass
class Exit:
    reason: str  # exited, killed, timeout, stopped, or the word that `watch` gave
    code: int  # the exit status; minus the signal's number after a signal
    duration: float
    result: t.Any = None  # what a Python worker returned
    error: BeamError | None = None  # or what it raised


def stop_on_sigterm() -> None:
    """From now on SIGTERM stops the worker in good order, and not this process at once."""

    global _dedicated
    _dedicated = os.getpid()

    def remember(_number: int, _frame: object) -> None:
        global _stop_asked
        _stop_asked = True

    signal.signal(signal.SIGTERM, remember)


def stop_asked() -> bool:
    return _stop_asked


def _forget_stop() -> None:
    global _stop_asked
    _stop_asked = False


# A job that is being stopped may start another, such as the delivery of its last event.
os.register_at_fork(after_in_child=_forget_stop)


def die_with_parent() -> None:
    processes.libc("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGTERM, 0, 0, 0)


def adopt_orphans() -> None:
    """From now on, what detaches itself below this process stays among its descendants."""
    processes.libc("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def command(argv: t.Sequence[str], env: t.Mapping[str, str], cwd: str | None = None) -> t.Callable[[], None]:
    """A worker that becomes the given command."""

    def work() -> None:
        processes.libc("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on.
            signal.signal(number, signal.SIG_DFL)
        if cwd:
            os.chdir(cwd)
        try:
            os.execvpe(argv[0], list(argv), {**env, **processes.marker()})
        except OSError as error:
            raise BeamError(
                Code.CANNOT_RUN, f"Cannot run {argv[0]}: {error.strerror}.", "Check that it exists and may be executed."
            ) from None

    return work


def supervise(
    work: t.Callable[[], t.Any],
    *,
    timeout: float | None = None,
    grace: float = 5,
    output: t.Callable[[bytes], object] | None = None,
    started: t.Callable[[int], object] | None = None,
    watch: t.Callable[[], str | None] | None = None,
    spare: processes.Spare = processes.spare_none,
) -> Exit:
    """Run `work` in a child process until it ends, or until there is a reason to end it.

    `output` gets its stdout and stderr, `started` its pid. `watch` is called ten times a second, and ends the
    worker by returning a reason. Ending is SIGTERM to the whole tree, then SIGKILL after `grace` seconds. It leaves
    out the processes that `spare` accepts.
    """
    adopt_orphans()
    (output_in, output_out), (reply_in, reply_out) = os.pipe(), os.pipe()
    began = time.monotonic()
    supervisor = os.getpid()
    pid = os.fork()
    if pid == 0:
        os.close(output_in)
        os.close(reply_in)
        _be_worker(work, supervisor, output_out, reply_out)
    os.close(output_out)
    os.close(reply_out)
    reply = bytearray()
    child = _Supervised(pid, {output_in: output or _discard, reply_in: reply.extend})
    reason = None
    try:
        if started:
            started(pid)
        next_watch = began + _WATCH_INTERVAL
        while reason is None and not child.ended(next_watch - time.monotonic()):
            now = time.monotonic()
            if _stop_asked:
                reason = "stopped"
            elif timeout is not None and now - began > timeout:
                reason = "timeout"
            elif now >= next_watch:
                next_watch = now + _WATCH_INTERVAL
                reason = watch() if watch else None
    finally:
        # What a finished worker left behind has nothing to save, and gets little time.
        child.end_tree(grace if child.code is None else min(grace, 1), spare)
        if _worker != supervisor:  # Or a job that we start later would be ours to adopt, and to end.
            processes.libc("prctl", _SET_CHILD_SUBREAPER, 0, 0, 0, 0)
    code = -signal.SIGKILL if child.code is None else child.code
    answer = json.loads(reply) if reply.endswith(b"\n") else {}
    if reason is None and code != 0 and _stop_asked:
        reason = "stopped"
    error = BeamError.from_result(answer["error"]) if "error" in answer else None
    return Exit(
        reason or ("killed" if code < 0 else "exited"), code, time.monotonic() - began, answer.get("result"), error
    )


class Captured(t.NamedTuple):
    reason: str  # as in Exit
    code: int
    output: str  # the last 256 kB


def capture(argv: t.Sequence[str], env: t.Mapping[str, str], timeout: float, cwd: str | None = None) -> Captured:
    """Run a command under supervision. Any process may call this, whatever other children it has."""
    tail = bytearray()

    def keep(data: bytes) -> None:
        tail.extend(data)
        del tail[: -256 * 1024]

    def run() -> Captured:
        ended = supervise(command(argv, env, cwd), timeout=timeout, output=keep)
        return Captured(ended.reason, ended.code, ended.error.message if ended.error else tail.decode(errors="replace"))

    def run_apart() -> Captured:
        stop_on_sigterm()
        die_with_parent()
        return run()

    return run() if os.getpid() in (_dedicated, _worker) else Captured(*in_child(run_apart))


class _Supervised:
    """The supervisor's side of a worker: its pipes and its exit status."""

    def __init__(self, pid: int, sinks: dict[int, t.Callable[[bytes], object]]) -> None:
        self.pid = pid
        self.sinks = sinks
        self.code: int | None = None
        self._exit: list[int] = []  # A descriptor that becomes readable at its exit, from Linux 5.3.
        with contextlib.suppress(AttributeError, OSError):
            self._exit.append(os.pidfd_open(pid))

    def ended(self, wait: float) -> bool:
        polling = 0.02 if self.sinks else 0.002
        self._pump(max(wait, 0) if self._exit else polling, self._exit)
        self._reap()
        return self.code is not None

    def end_tree(self, grace: float, spare: processes.Spare) -> None:
        def remaining() -> list[processes.Process]:
            with contextlib.suppress(OSError):  # A sink that fails must not keep the tree alive.
                self._pump(0)
            return [each for each in processes.descendants(os.getpid()) if not spare(each)] if self._reap() else []

        try:
            processes.end_all(remaining, grace)
            self._reap()
            for _round in range(64):  # Bounded: a process that we may not signal could write for ever.
                if not self._pump(0):
                    break
        finally:
            for descriptor in (*self.sinks, *self._exit):
                os.close(descriptor)

    def _pump(self, wait: float, or_until: t.Sequence[int] = ()) -> bool:
        readable = select.select([*self.sinks, *or_until], [], [], wait)[0]
        ready = [descriptor for descriptor in readable if descriptor in self.sinks]
        for descriptor in ready:
            if data := os.read(descriptor, 65536):
                self.sinks[descriptor](data)
            else:
                del self.sinks[descriptor]
                os.close(descriptor)
        return bool(ready)

    def _reap(self) -> bool:
        """Collect the dead. False when no child is left."""
        try:
            while (waited := os.waitpid(-1, os.WNOHANG))[0]:
                if waited[0] == self.pid:
                    self.code = os.waitstatus_to_exitcode(waited[1])
        except ChildProcessError:
            return False
        return True


def _discard(_output: bytes) -> None:
    """For a worker whose output nobody reads."""


def _be_worker(work: t.Callable[[], t.Any], supervisor: int, output: int, reply: int) -> t.NoReturn:
    global _worker
    _worker, code = os.getpid(), 1
    try:

        def on_sigterm(number: int, _frame: object) -> None:
            if os.getppid() != supervisor:  # Nobody else is left to end what we started.
                processes.end_all(lambda: processes.descendants(os.getpid()), 0)
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)

        signal.signal(signal.SIGTERM, on_sigterm)
        adopt_orphans()
        die_with_parent()
        if os.getppid() == supervisor:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            try:
                answer, code = {"result": work()}, 0
            except Exception as error:
                answer = {"error": explain(error).as_record()}
            with open(reply, "w") as stream:
                stream.write(json.dumps(answer) + "\n")
    finally:
        os._exit(code)
