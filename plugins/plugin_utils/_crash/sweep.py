"""The orchestrator: find a run's points, then hold a trial for each, several at a time."""

from __future__ import annotations

import collections
import dataclasses
import os
import pickle
import signal
import tempfile
import time
import typing as t
from pathlib import Path

from ...module_utils._host.errors import BeamError
from . import disk
from .children import Child, tail
from .hosts import Hosts
from .plan import Plan, Point, invalid, points_of
from .report import Report, title
from .trial import Outcome, Trial, remove


def sweep(plan: Plan, command: str, say: t.Callable[[str], object]) -> Report:
    """Run a crash test. `command` would run it again, and `say` gets its progress."""
    plan.check()
    if os.environ.get("FIRST_PHASE") == "EXECUTION":
        raise invalid("A crash test cannot start with FIRST_PHASE=EXECUTION: it arms the runs itself. Unset it.")
    if plan.cuts_power:
        disk.require()
    if plan.artifacts:
        os.makedirs(plan.artifacts, exist_ok=True)
    root = Path(tempfile.mkdtemp(prefix="first-", dir=plan.artifacts)).resolve()
    root.chmod(0o711)  # Tasks may become another user.
    report = Report(plan.fault, command)
    try:
        _Sweep(plan, Hosts.of(plan, root), root, report, say).run()
    finally:
        for lane in root.glob("lane*"):
            remove(lane)
        if not any(outcome.artifacts for outcome in report.outcomes):
            remove(root)
    report.outcomes.sort(key=lambda each: (each.point.host, each.point.number, each.again.number if each.again else -1))
    if plan.junit:
        Path(plan.junit).write_bytes(report.junit())
    return report


class _Sweep:
    def __init__(self, plan: Plan, hosts: Hosts, root: Path, report: Report, say: t.Callable[[str], object]) -> None:
        # A copy of the work folder does not bring back what a set-up step did to a remote host.
        self.plan = dataclasses.replace(plan, setup_once=False) if hosts.remote else plan
        self.hosts, self.root, self.report, self.say = hosts, root, report, say
        self.waiting = collections.deque([Outcome(Point())])
        self.running: dict[Path, tuple[Child, Outcome, Path]] = {}
        self.started = 0

    def run(self) -> None:
        # Remote hosts have one state between them, and so one lane.
        count = 1 if self.hosts.remote else self.plan.jobs or _cpus()
        lanes = [self.root / f"lane{number}" for number in range(count)]
        try:
            while self.waiting or self.running:
                for lane in lanes:
                    if lane in self.running and self.running[lane][0].ended():
                        self._record(lane)
                    if lane not in self.running and self.waiting:
                        self._start(lane, self.waiting.popleft())
                time.sleep(0.005)
        finally:
            for child, _outcome, _folder in self.running.values():
                child.send(signal.SIGTERM)
            for child, _outcome, _folder in self.running.values():
                child.ended(wait=True)

    def _start(self, lane: Path, outcome: Outcome) -> None:
        self.started += 1
        folder = self.root / f"trial{self.started}-point{outcome.point.number}"
        for path in (lane, folder):
            path.mkdir(exist_ok=True)
            path.chmod(0o711)
        trial = Trial(self.plan, self.hosts, outcome, lane, folder)
        child = Child(lambda: (folder / "outcome").write_bytes(pickle.dumps(trial.conduct())), folder / "trial.log")
        self.running[lane] = child, outcome, folder

    def _record(self, lane: Path) -> None:
        child, outcome, folder = self.running.pop(lane)
        if child.code == 0:
            outcome = pickle.loads((folder / "outcome").read_bytes())
            for name in ("outcome", "trial.log"):
                (folder / name).unlink()
        else:
            outcome.error = "unplanned_death"
            outcome.message = f"The trial's own process ended with code {child.code}.\n{tail(folder / 'trial.log')}"
            remove(lane)
        self.report.outcomes.append(outcome)
        try:
            self.waiting.extend(self._follow_ups(outcome))
        except BeamError as error:
            outcome.error, outcome.message = error.code, error.message
        if outcome.error or os.environ.get("FIRST_KEEP_ARTIFACTS") == "1":
            outcome.artifacts = str(folder)
        else:
            remove(folder)
        done = len(self.report.outcomes)
        total = done + len(self.running) + len(self.waiting)
        self.say(f"[{done}/{total}] {outcome.error or 'ok'}: {title(outcome)}")

    def _follow_ups(self, outcome: Outcome) -> list[Outcome]:
        """The trials that this one's findings call for."""
        if outcome.error and not outcome.found:
            return []
        if not outcome.point.number:
            self.report.points = points_of(outcome.found)
            chosen = self.plan.choose(self.report.points)
            # A recovery that is left to finish shows its own points.
            again = self.plan.recovery_crashes or os.environ.get("FIRST_RECOVERY_TARGET")
            return [Outcome(point, then) for point in chosen for then in ([None, Point()] if again else [None])]
        if outcome.again and not outcome.again.number:
            chosen = self.plan.choose_in_recovery(points_of(outcome.found), outcome.point)
            return [Outcome(outcome.point, again) for again in chosen]
        return []


def _cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
