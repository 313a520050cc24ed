"""The result of a sweep: as a table and as JUnit XML."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from xml.etree import ElementTree

from .plan import Point
from .trial import Outcome

# Logs hold colour codes and the like, which XML forbids even when escaped.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Report:
    fault: str
    command: str
    points: list[Point] = field(default_factory=list)  # all that the run has, chosen or not
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    def summary(self) -> str:
        swept = len({outcome.point for outcome in self.outcomes if outcome.point.number})
        return (
            f"{self.fault} at {swept} of {len(self.points)} points: "
            f"{len(self.outcomes) - len(self.failures)} trials passed, {len(self.failures)} failed"
        )

    def table(self) -> str:
        rows = [("HOST", "POINT", "RESULT", "SECONDS", "LABEL")]
        rows += [
            (each.point.host or "-", _number(each), each.error or "ok", f"{each.seconds:.2f}", _label(each))
            for each in self.outcomes
        ]
        widths = [max(len(row[column]) for row in rows) for column in range(4)]
        lines = ["  ".join([*map(str.ljust, row, widths), row[4]]) for row in rows]
        kept = [f"kept {title(each)}: {each.artifacts}" for each in self.outcomes if each.artifacts and not each.error]
        return "\n".join([*lines, *kept])

    def details(self) -> str:
        """Each failure, with the line that reproduces it. Long output is shown for the first few only."""
        return "\n\n".join(self._describe(outcome, index < 3) for index, outcome in enumerate(self.failures))

    def reproduce(self, outcome: Outcome) -> str:
        settings = {}
        if outcome.point.number:
            settings["FIRST_CRASH_TARGET"] = str(outcome.point.number)
            if len({point.host for point in self.points}) > 1:
                settings["FIRST_CRASH_HOST"] = outcome.point.host
        if outcome.again and outcome.again.number:
            settings["FIRST_RECOVERY_TARGET"] = str(outcome.again.number)
        return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in settings.items()), self.command])

    def junit(self) -> bytes:
        name = f"crash_test.{self.fault}"
        suites = ElementTree.Element("testsuites")
        counts = {"tests": str(len(self.outcomes)), "failures": str(len(self.failures))}
        suite = ElementTree.SubElement(suites, "testsuite", counts, name=name)
        for outcome in self.outcomes:
            attributes = {"classname": name, "name": _NOT_XML.sub("", title(outcome)), "time": f"{outcome.seconds:.3f}"}
            case = ElementTree.SubElement(suite, "testcase", attributes)
            if outcome.error:
                failure = ElementTree.SubElement(case, "failure", type=outcome.error, message=outcome.error)
                failure.text = _NOT_XML.sub("", self._describe(outcome, True))
        return ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)

    def _describe(self, outcome: Outcome, in_full: bool) -> str:
        message = outcome.message if in_full else outcome.message.partition(" Its output ends:")[0]
        return (
            f"{outcome.error}: {title(outcome)}\n{message}\n"
            f"artifacts: {outcome.artifacts}\nreproduce: {self.reproduce(outcome)}"
        )


def title(outcome: Outcome) -> str:
    return f"{outcome.point.host} {_number(outcome)} {_label(outcome)}".strip()


def _number(outcome: Outcome) -> str:
    return f"{outcome.point.number}+{outcome.again.number}" if outcome.again else str(outcome.point.number)


def _label(outcome: Outcome) -> str:
    return f"{outcome.point.label}, then recovery {outcome.again.label}" if outcome.again else outcome.point.label
