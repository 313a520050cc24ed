"""Forked children: each step of a crash test runs in a new process, whether it is a playbook or a function."""

from __future__ import annotations

import os
import signal
import sys
import traceback
import typing as t
from pathlib import Path

from .._secrets import Secrets

_LONGEST_SECRET = 65536


class Child:
    """`body` in a process of its own, with its output in `log`. The exit code is 1 if it raises."""

    def __init__(self, body: t.Callable[[], object], log: Path) -> None:
        self.code: int | None = None
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.pid = os.fork()
        if self.pid == 0:
            _be_child(body, output)
        os.close(output)

    def ended(self, wait: bool = False) -> bool:
        if self.code is None:
            pid, status = os.waitpid(self.pid, 0 if wait else os.WNOHANG)
            if pid:
                self.code = os.waitstatus_to_exitcode(status)
        return self.code is not None

    def send(self, number: int) -> None:
        if not self.ended():  # Until we have waited for it, its pid is not reused.
            os.kill(self.pid, number)


def tail(log: Path, secrets: Secrets, size: int = 3000) -> str:
    """The end of a log. It is masked before it is cut, since a part of a secret would not be recognised."""
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - size - _LONGEST_SECRET))
        return secrets.mask(stream.read().decode(errors="replace"))[-size:].strip()


def _be_child(body: t.Callable[[], object], output: int) -> t.NoReturn:
    code = 1
    try:
        os.setsid()  # Ctrl-C is for the orchestrator, which ends its children in good order.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for descriptor in (0, 1, 2):
            if descriptor:
                os.dup2(output, descriptor)
            os.set_inheritable(descriptor, True)
        sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1, errors="replace")
        try:
            body()
            code = 0
        except SystemExit as stop:
            code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        except BaseException:  # pytest's own failures are not Exceptions.
            traceback.print_exc()
        sys.stdout.flush()
    finally:
        os._exit(code)
