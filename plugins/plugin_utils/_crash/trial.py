"""One point's trial: seed, run, crash, snapshot, verify.

It runs in a process of its own, which adopts every orphan below it. So it can find all that a run has started.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import signal
import subprocess
import sys
import time
import typing as t
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._host import crash, processes
from ...module_utils._host.errors import BeamError, explain
from .children import Child, tail
from .disk import Disk, hide_mounts
from .hosts import Hosts
from .plan import Crash, Plan, Point, Step, points_of

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


@dataclass
class Outcome:
    point: Point
    again: Point | None = None  # where the recovery was crashed
    error: str = ""  # a stable code; empty if the trial passed
    message: str = ""
    seconds: float = 0
    artifacts: str = ""
    found: list[crash.Entry] = field(default_factory=list)  # the points of the last run that was left to finish


class Trial:
    """`lane` holds the work folder, whose path is the same for all of a lane's trials. `folder` gets the artifacts."""

    def __init__(self, plan: Plan, hosts: Hosts, outcome: Outcome, lane: Path, folder: Path) -> None:
        self.plan, self.hosts, self.outcome, self.lane, self.folder = plan, hosts, outcome, lane, folder
        self.work = lane / "work"
        self.disk: Disk | None = None
        self.remote_runs: list[str] = []

    def conduct(self) -> Outcome:
        began = time.monotonic()
        signal.signal(signal.SIGTERM, _give_up)
        processes.libc("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGTERM, 0, 0, 0)
        processes.libc("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        try:
            with contextlib.ExitStack() as stack:
                self.work.mkdir()
                stack.callback(remove, self.work)
                stack.callback(remove, self.lane / "tmp")
                if self.plan.cuts_power:
                    hide_mounts()
                    self.disk = stack.enter_context(Disk(self.lane / "image", self.work, self.plan.disk_mb))
                self.work.chmod(0o755)
                stack.callback(self._end_remote_runs)
                stack.callback(crash.kill_together, lambda: processes.descendants(os.getpid()))
                self._steps()
        except Exception as error:
            self.outcome.error, self.outcome.message = explain(error).code, explain(error).message
        self.outcome.seconds = time.monotonic() - began
        return self.outcome

    def _steps(self) -> None:
        plan, outcome = self.plan, self.outcome
        self._seed()
        try:
            told = self._run("run", plan.run, outcome.point)
            if outcome.again:
                told = dataclasses.replace(told, recovery=self._run("recover", plan.recover or plan.run, outcome.again))
        finally:
            # Verify gets the folder itself, since trees hold absolute paths. The copy keeps the evidence.
            with contextlib.suppress(BeamError):  # A process that is still alive may remove a file under cp.
                _copy(self.work, self.folder / "snapshot")
        settings = {"FIRST_CRASH_TARGET": str(told.number), "FIRST_CRASH_LABEL": told.label}
        self._finish("verify", plan.verify, {**settings, "FIRST_CRASH_HOST": told.host}, told)

    def _seed(self) -> None:
        plan, seed = self.plan, self.lane / "seed"
        if plan.reset:
            self._finish("reset", plan.reset)
        if seed.exists():
            _copy(seed, self.work)
        elif plan.setup:
            self._finish("setup", plan.setup)
            if plan.setup_once:
                crash.kill_together(lambda: processes.descendants(os.getpid()))
                _copy(self.work, seed)
        if self.disk:
            self.disk.sync()

    def _run(self, name: str, step: Step | None, point: Point) -> Crash:
        """Run a step with its points armed, and confirm that it met the planned fault and no other."""
        journal = self.folder / f"{name}-points-{os.urandom(8).hex()}"
        os.close(crash.open_journal(str(journal)))
        settings = {"FIRST_PHASE": "EXECUTION", crash.JOURNAL: str(journal), crash.FAULT: self.plan.fault}
        if point.number:
            settings.update(FIRST_CRASH_TARGET=str(point.number), FIRST_CRASH_HOST=point.host)
        if self.hosts.remote:
            self.remote_runs.append(str(journal))
        fatal = self.plan.fault in crash.FATAL and point.number > 0
        # What the set-up started is not the run's: only a power cut ends it.
        spared = [] if self.disk else processes.descendants(os.getpid())
        child = self._start(name, step, settings)
        self._wait(name, child, _watch(journal) if fatal else bool)
        if fatal or self.disk:
            self._kill_all(child, spared)
        entries = crash.parse_journal(journal.read_text())
        if point.number:
            self._confirm(name, point, entries, child.code)
        elif child.code:
            raise self._failure(f"{name}_failed", f"The {name} step failed with no fault injected", name)
        else:
            self.outcome.found = entries
        return Crash(point.host, point.number, point.label, point.passed, self.plan.fault, child.code or 0)

    def _kill_all(self, child: Child, spared: list[processes.Process]) -> None:
        def victims() -> list[processes.Process]:
            safe = {process.pid for process in spared if processes.is_alive(process.identity())}
            found = []
            for process in processes.descendants(os.getpid()):  # Parents come before their children.
                if process.pid in safe or process.parent in safe:
                    safe.add(process.pid)
                else:
                    found.append(process)
            return found

        def cut_power() -> None:
            if self.disk:
                self.disk.cut_power(keep_names=self.plan.fault == "power_data")

        crash.kill_together(victims, cut_power)
        child.ended(wait=True)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:  # To `kill -0`, a zombie is alive.
                pass
        self._end_remote_runs()
        if self.disk:
            self.disk.reboot()

    def _confirm(self, name: str, point: Point, entries: list[crash.Entry], code: int | None) -> None:
        for planned, met in zip(point.passed, (met for met in points_of(entries) if met.host == point.host)):
            if met.label != planned:
                raise BeamError(
                    "sequence_changed",
                    f"Point {met.number} was {planned!r}, and is now {met.label!r}. "
                    "Make the run depend on nothing but its work folder and its set-up.",
                )
        if not any(entry.fired for entry in entries):
            error = "unplanned_death" if code else "target_unreached"
            raise self._failure(error, f"The {name} step ended with code {code} before point {point.number}", name)

    def _finish(
        self, name: str, step: Step | None, settings: t.Mapping[str, str] | None = None, told: Crash | None = None
    ) -> None:
        child = self._start(name, step, {"FIRST_PHASE": name.upper(), **(settings or {})}, told)
        self._wait(name, child)
        if child.code:
            raise self._failure(f"{name}_failed", f"The {name} step failed", name)

    def _start(self, name: str, step: Step | None, settings: t.Mapping[str, str], told: Crash | None = None) -> Child:
        def body() -> None:
            for variable in [variable for variable in os.environ if variable.startswith(("FIRST_", "_FIRST_"))]:
                del os.environ[variable]
            os.environ.update(self.hosts.environment(self.lane / "tmp"), **settings)
            # The user's own build cache would be crashed too, and would make the second run unlike the first.
            os.environ.update(FIRST_WORK_DIR=str(self.work), XDG_CACHE_HOME=str(self.work / ".cache"))
            if callable(step):
                step(*((self.work, told) if told else (self.work,)))
                return
            variables = {**self.plan.vars, "crash_test_work_dir": str(self.work)}
            if told:
                variables["crash_test_point"] = {**dataclasses.asdict(told), "crashed": told.crashed}
            _become(self.hosts.playbook(os.fspath(step or ""), variables, self.lane / "vars.json"))

        return Child(body, self.folder / f"{name}.log")

    def _wait(self, name: str, child: Child, struck: t.Callable[[], bool] = bool) -> None:
        began = time.monotonic()
        while not child.ended() and not struck():
            waited = time.monotonic() - began
            if waited > self.plan.timeout:
                raise self._failure("timeout", f"The {name} step took over {self.plan.timeout:g} s", name)
            time.sleep(min(0.02, 0.002 + waited / 100))

    def _end_remote_runs(self) -> None:
        while self.remote_runs:
            command = self.hosts.clean_up(self.remote_runs.pop())
            self._finish("clean_up", lambda _work, command=command: _become(command))

    def _failure(self, code: str, message: str, name: str) -> BeamError:
        return BeamError(code, f"{message}. Its output ends:\n{tail(self.folder / f'{name}.log')}")


def remove(folder: Path) -> None:
    """Remove a folder of ours, but nothing that a step has mounted inside it."""
    command = ["rm", "-rf", *(["--one-file-system"] if sys.platform == "linux" else ["-x"]), str(folder)]
    if folder.exists() and subprocess.run(command, capture_output=True, check=False).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True, check=False)
        subprocess.run(command, capture_output=True, check=False)


def _copy(source: Path, target: Path) -> None:
    clone = "--reflink=auto" if sys.platform == "linux" else "-c"
    done = subprocess.run(["cp", "-a", clone, f"{source}/.", target], capture_output=True, text=True, check=False)
    if done.returncode:
        raise BeamError("io_error", f"Cannot copy {source}: {done.stderr.strip()}. Check the space and the rights.")


def _watch(journal: Path) -> t.Callable[[], bool]:
    """Says whether a point has fired."""
    seen = 0

    def struck() -> bool:
        nonlocal seen
        if journal.stat().st_size == seen:
            return False
        with journal.open("rb") as stream:
            stream.seek(seen)
            lines = b"".join(line for line in stream if line.endswith(b"\n"))
        seen += len(lines)
        return any(entry.fired for entry in crash.parse_journal(lines.decode()))

    return struck


def _become(command: list[str]) -> None:
    os.execv(command[0], command)


def _give_up(_number: int, _frame: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise BeamError("interrupted", "The crash test was interrupted. Run it again.")
