"""What a crash test is asked to do, and the points that it finds."""

from __future__ import annotations

import os
import random
import re
import typing as t
from dataclasses import dataclass, field

from ...module_utils._host.crash import FATAL, Entry, is_named
from ...module_utils._host.errors import BeamError

FAULTS = ("kill", "kill_worker", "error", "error_io", "power", "power_data")
TASK_LABELS = ("before:", "after:")

Step = t.Union[str, os.PathLike, t.Callable[..., object]]  # a playbook or a function


@dataclass(frozen=True)
class Point:
    """A crash point. Number 0 is the run that was left to finish."""

    host: str = ""
    number: int = 0
    label: str = "uncrashed"
    passed: tuple[str, ...] = ()  # the labels of the host's points up to and with this one

    def is_named(self, target: str) -> bool:
        return is_named(target, self.passed)


@dataclass(frozen=True)
class Crash:
    """What the verify step is told."""

    host: str
    number: int
    label: str
    passed: tuple[str, ...]
    fault: str
    exit_code: int  # of the run; -9 if it was killed
    recovery: Crash | None = None  # the second crash, if there was one

    @property
    def crashed(self) -> bool:
        return self.number > 0


@dataclass(frozen=True)
class Plan:
    run: Step | None = None
    verify: Step | None = None
    setup: Step | None = None
    setup_once: bool = False
    recover: Step | None = None
    reset: Step | None = None
    inventory: str | os.PathLike | None = None
    vars: t.Mapping[str, t.Any] = field(default_factory=dict)
    fault: str = "kill"
    only: str | None = None
    skip: str | None = None
    sample: int | None = None
    seed: int = 0
    recovery_crashes: int | str = 0
    jobs: int | None = None
    timeout: float = 600
    disk_mb: int = 1024
    artifacts: str | os.PathLike | None = None
    junit: str | os.PathLike | None = None

    @property
    def cuts_power(self) -> bool:
        return self.fault.startswith("power")

    def check(self) -> None:
        for name in ("run", "verify", "setup", "recover", "reset"):
            _check_step(name, getattr(self, name))
        if self.fault not in FAULTS:
            raise invalid(f"There is no fault {self.fault!r}. Choose one of {', '.join(FAULTS)}.")
        for name in ("only", "skip"):
            try:
                re.compile(getattr(self, name) or "")
            except (re.error, TypeError) as error:
                raise invalid(f"{name} is not a regular expression: {error}. Correct it.") from None
        for name, kinds in (("sample", int), ("jobs", int), ("disk_mb", int), ("timeout", (int, float))):
            value = getattr(self, name)
            if not (isinstance(value, kinds) and value > 0) and not (value is None and name in ("sample", "jobs")):
                raise invalid(f"{name} is {value!r}. Give a number above 0.")
        again = self.recovery_crashes
        if again != "all" and not (isinstance(again, int) and again >= 0):
            raise invalid(f"recovery_crashes is {again!r}. Give a whole number, or 'all'.")
        if self.inventory and not os.path.exists(self.inventory):
            raise invalid(f"There is no inventory at {os.path.abspath(self.inventory)}. Check the path.")
        if self.junit and not os.path.isdir(os.path.dirname(os.path.abspath(self.junit))):
            raise invalid(f"The folder for {self.junit} does not exist. Create it.")

    def can_strike(self, point: Point) -> bool:
        """Between two tasks there is no worker to kill, and no system call to fail."""
        return self.fault in FATAL or not point.label.startswith(TASK_LABELS)

    def choose(self, points: list[Point]) -> list[Point]:
        """The points to crash at. There is at least one."""
        if not points:
            raise BeamError("no_points", "The run passed no crash point. Check that its plays match a host.")
        if target := os.environ.get("FIRST_CRASH_TARGET"):
            return [self.named(points, target, os.environ.get("FIRST_CRASH_HOST"))]
        chosen = [
            point
            for point in points
            if self.can_strike(point)
            and re.search(self.only or "", point.label)
            and not (self.skip and re.search(self.skip, point.label))
        ]
        if not chosen:
            raise BeamError(
                "no_points",
                f"None of the run's {len(points)} crash points suits the fault {self.fault} and the filters. "
                "Widen `only` and `skip`; kill_worker and the errors need a point inside a module.",
            )
        return spread(chosen, self.sample, self.seed)

    def choose_in_recovery(self, points: list[Point], first: Point) -> list[Point]:
        if target := os.environ.get("FIRST_RECOVERY_TARGET"):
            return [self.named(points, target, first.host)]
        suitable = [point for point in points if point.host == first.host and self.can_strike(point)]
        count = None if self.recovery_crashes == "all" else int(self.recovery_crashes)
        return spread(suitable, count, self.seed + first.number)

    def named(self, points: list[Point], target: str, host: str | None) -> Point:
        for point in points:
            if point.is_named(target) and host in (None, "", point.host):
                if not self.can_strike(point):
                    raise invalid(f"The fault {self.fault} cannot strike between tasks. Name a point inside a module.")
                return point
        raise BeamError("target_unreached", f"The run never reaches the point {target!r}. Sweep it to list its points.")


def points_of(entries: t.Iterable[Entry]) -> list[Point]:
    """Number a journal's entries host by host: the order between hosts varies."""
    labels: dict[str, list[str]] = {}
    for entry in entries:
        labels.setdefault(entry.host, []).append(entry.label)
    return [
        Point(host, number, label, tuple(labels[host][:number]))
        for host in sorted(labels)
        for number, label in enumerate(labels[host], 1)
    ]


def spread(points: list[Point], count: int | None, seed: int) -> list[Point]:
    """One point from each of `count` equal stretches, so that a sample misses no phase of the run."""
    if count is None or count >= len(points):
        return points
    choice, total = random.Random(seed).choice, len(points)
    return [choice(points[total * index // count : total * (index + 1) // count]) for index in range(count)]


def invalid(message: str) -> BeamError:
    return BeamError("invalid_input", message)


def _check_step(name: str, step: object) -> None:
    if step is None and name in ("run", "verify"):
        raise invalid(f"A crash test needs a {name} step. Name a playbook.")
    if step is None or callable(step):
        return
    if not isinstance(step, (str, os.PathLike)):
        raise invalid(f"The {name} step is {step!r}. Give a playbook's path, or a function.")
    in_collection = re.fullmatch(r"\w+\.\w+\.\w+", os.fspath(step)) and not os.fspath(step).endswith((".yml", ".yaml"))
    if not in_collection and not os.path.isfile(step):
        raise invalid(f"There is no {name} playbook at {os.path.abspath(step)}. Check the path.")
