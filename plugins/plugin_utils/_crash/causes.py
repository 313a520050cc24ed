"""Why trials failed: the failures of a sweep, grouped by cause."""

from __future__ import annotations

import typing as t
from dataclasses import dataclass, field

from ...module_utils._core.errors import Code
from .compare import EXTRA
from .outcome import Outcome
from .points import Point
from .tasks import TaskRecord

_SHOWN = 3  # of any list in a report. The artifacts have the rest.
_KEEP_HANDLERS = (
    "enable the callback erlmcp.beam.durable_handlers and end the play with the role erlmcp.beam.resume_handlers"
)
_ASK_THE_HOST = "decide from the state of the host, and not from whether an earlier task has just changed something"
_FINISH_LAST = (
    "make the task's last step the one that marks it as done: write elsewhere and rename, or guard on a marker"
)
_REPAIR = "have the playbook first repair what a killed task leaves, as `dpkg --configure -a` does for apt"
_MAKE_REPEATABLE = "make the task cope with what an interrupted run has already done"
_LOOK_CLOSER = "make the tasks that write this idempotent; if it does not matter, name it in the option ignore"


class Reason(t.NamedTuple):
    what: str  # completed by "if the run dies after ..."
    fix: str = ""


@dataclass
class Cause:
    reason: Reason
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def example(self) -> Outcome:
        """The first of its trials that has the fewest other causes."""
        return min(self.outcomes, key=lambda outcome: len(reasons(outcome)))

    def headline(self) -> str:
        moments = list(dict.fromkeys(_moment(outcome.point) for outcome in self.outcomes))
        return f"{self.reason.what} if the run dies {_few(moments)}"

    def effect(self) -> str:
        """What its example found, unless that is more likely the work of a task than of this lost handler."""
        example = self.example
        if self.reason.fix == _KEEP_HANDLERS and any(other.fix != _KEEP_HANDLERS for other in reasons(example)):
            return ""
        if example.failed_task:
            return example.failed_task.message
        hosts = {difference.host for difference in example.differences} - {"", example.point.host}
        return _few([f"{each} on {each.host}" if hosts else str(each) for each in example.differences], "; ")


def causes_of(failures: t.Iterable[Outcome]) -> list[Cause]:
    causes: dict[Reason, Cause] = {}
    for outcome in failures:
        for reason in reasons(outcome):
            causes.setdefault(reason, Cause(reason)).outcomes.append(outcome)
    return list(causes.values())


def reasons(outcome: Outcome) -> list[Reason]:
    """None for a failure that is not the playbook's answer to a crash, or that no task explains."""
    if outcome.error != Code.VERIFY_FAILED or not outcome.point.number:
        return []
    point = outcome.point
    found = [Reason(f"handler `{each.name}` is lost", _KEEP_HANDLERS) for each in outcome.lost_handlers]
    if outcome.failed_task:
        fix = _REPAIR if point.is_during else _MAKE_REPEATABLE
        return found or [Reason(f"task {_named(outcome.failed_task)} then fails", fix if outcome.failed_in_run else "")]
    if not outcome.differences:
        return found
    skipped = [each for each in outcome.missed if not each.is_handler]
    if point.is_during and point.task:
        skipped = [each for each in skipped if each.identity != point.task.identity]
        touched = set(point.task.paths)
        if any(each.item in touched or each.aspect == EXTRA for each in outcome.differences):
            found.append(Reason(f"task `{point.task.name}` stays unfinished", _FINISH_LAST))
    if skipped:
        subject = "task {} is" if len(skipped) == 1 else "tasks {} are"
        found.append(
            Reason(subject.format(_few([_named(each) for each in skipped])) + " skipped by the rerun", _ASK_THE_HOST)
        )
    return found or [Reason(_few([str(each) for each in outcome.differences]), _LOOK_CLOSER)]


def _named(task: TaskRecord) -> str:
    return f"`{task.name}` ({task.place})"


def _moment(point: Point) -> str:
    if not point.task or point.is_in_module:
        return f"at {point.label}"
    return f"{point.label.partition(':')[0]} {point.place}"


def _few(texts: list[str], separator: str = ", ") -> str:
    more = f" and {len(texts) - _SHOWN} more" if len(texts) > _SHOWN else ""
    return separator.join(texts[:_SHOWN]) + more
