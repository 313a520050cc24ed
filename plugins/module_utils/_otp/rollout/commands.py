"""Running the commands of a rollout. Unlike a job's processes, the daemons that they start are left alive."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import time
import typing as t
from dataclasses import dataclass

from ..._core.errors import BeamError, Code
from ..._core.owners import User, owner_on_the_way
from ..._host import privilege, processes, supervisor
from ..._host.runner import in_child

_KEPT = 2**20  # bytes of a command's output
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=.*", re.DOTALL)


class Ending(t.NamedTuple):
    status: int | None  # None if it ran out of time.
    output: str


@dataclass(frozen=True)
class Command:
    """Its words and its output may hold a cookie, so no message has more of it than the name of its program."""

    words: t.Sequence[str]  # As in a shell, NAME=value before the program sets a variable.

    @property
    def argv(self) -> t.Sequence[str]:
        return next((self.words[at:] for at, word in enumerate(self.words) if not _ASSIGNMENT.fullmatch(word)), [""])

    def program(self, purpose: str) -> str:
        found = shutil.which(os.path.expanduser(self.argv[0]), path=os.pathsep.join(self._search_path()))
        if not found:
            # A whole command line that was given as one item has its arguments in this word.
            name = next(iter(self.argv[0].split()), "")
            raise BeamError(
                Code.NOT_FOUND,
                f"The {purpose} command's program, {name.partition('=')[0]}, is missing or not executable.",
                "Install it, or give its full path. A command is a list, with one item for each argument.",
            )
        return os.path.abspath(found)

    def run(self, purpose: str, seconds: float) -> str:
        """Return the output, or raise an error that has it in the detail `output`."""
        program, argv = self.program(purpose), self.argv
        variables = dict(word.split("=", 1) for word in self.words[: len(self.words) - len(argv)])

        def wait() -> Ending:
            # This process shares the rollout's lock, and outlives a killed module: a rerun waits for the command.
            os.setsid()
            return _execute([program, *argv[1:]], {**os.environ, **variables}, seconds)

        user = self._user(program)
        ending = Ending(*(privilege.run_as(user, wait) if user else in_child(wait)))
        if ending.status == 0:
            return ending.output
        how = f"did not end in {seconds:.0f} s" if ending.status is None else f"ended with status {ending.status}"
        cause = f"The {purpose} command, {os.path.basename(program)}, {how}."
        raise BeamError(Code.COMMAND_FAILED, cause, output=ending.output)

    def _search_path(self) -> list[str]:
        return [*os.get_exec_path(), "/usr/sbin", "/sbin"]

    def _user(self, program: str) -> User | None:
        return owner_on_the_way(program)


def until_it_passes(attempt: t.Callable[[float], object], seconds: float) -> None:
    """Call `attempt` with the seconds that it may take, again and again. Raises its last error."""
    deadline, pause = time.monotonic() + seconds, 0.2
    while True:
        try:
            # A last try that is cut short would hide the real cause behind a timeout.
            attempt(max(deadline - time.monotonic(), min(seconds, 30)))
            return
        except BeamError as error:
            if error.code not in (Code.COMMAND_FAILED, Code.UNHEALTHY) or time.monotonic() + pause >= deadline:
                raise
        time.sleep(pause)
        pause = min(pause * 2, 3)


def _execute(argv: t.Sequence[str], env: t.Mapping[str, str], seconds: float) -> Ending:
    supervisor.adopt_orphans()  # So that a timeout also ends what has detached itself.
    with _output_file() as log:
        try:
            command = subprocess.Popen(
                argv, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/", start_new_session=True
            )
        except OSError as error:
            return Ending(126, str(error.strerror))
        try:
            status = command.wait(seconds)
        except subprocess.TimeoutExpired:
            status = None
            processes.end_all(lambda: processes.descendants(os.getpid()), 0)
        start = max(0, os.fstat(log.fileno()).st_size - _KEPT)
        return Ending(status, os.pread(log.fileno(), _KEPT, start).decode(errors="replace").strip())


def _output_file() -> t.IO[bytes]:
    """Not a pipe: a daemon would hold that open, and die of SIGPIPE once we closed it.

    On a full disk the output is dropped, since a command that cannot print may fail for that alone.
    """
    try:
        has_room = shutil.disk_usage(tempfile.gettempdir()).free > _KEPT
    except OSError:  # Python finds no temporary directory that it can write.
        has_room = False
    return tempfile.TemporaryFile() if has_room else open(os.devnull, "r+b")
