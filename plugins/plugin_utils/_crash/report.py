"""The result of a sweep: as a table, by cause, and as JUnit XML."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from xml.etree import ElementTree

from .._secrets import Secrets
from .causes import Cause, causes_of, reasons
from .outcome import Outcome
from .points import Point

# Logs hold colour codes and the like, which XML forbids even when escaped.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Report:
    fault: str
    command: str
    secrets: Secrets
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
        rows = [("HOST", "POINT", "RESULT", "SECONDS", "LABEL", "WHERE" if any(p.task for p in self.points) else "")]
        for each in self.outcomes:
            seconds, where = f"{each.seconds:.2f}", str(each.point.place)
            rows.append((each.point.host or "-", each.number, each.error or "ok", seconds, each.label, where))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        kept = [f"kept {each.title}: {each.artifacts}" for each in self.outcomes if each.artifacts and not each.error]
        return "\n".join([*lines, *kept])

    def details(self) -> str:
        """Each cause, then each failure that has none. Long output is shown for the first few only."""
        others = [outcome for outcome in self.failures if not reasons(outcome)]
        blocks = [self._explain(cause) for cause in causes_of(self.failures)]
        blocks += [self._describe(outcome, index < 3) for index, outcome in enumerate(others)]
        return "\n\n".join(blocks)

    def reproduce(self, outcome: Outcome) -> str:
        settings = {}
        if outcome.point.number:
            settings["FIRST_CRASH_TARGET"] = outcome.point.target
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
            attributes = {"classname": name, "name": _NOT_XML.sub("", outcome.title), "time": f"{outcome.seconds:.3f}"}
            if outcome.point.place.file:
                attributes.update(file=outcome.point.place.file, line=str(outcome.point.place.line))
            case = ElementTree.SubElement(suite, "testcase", attributes)
            if outcome.error:
                failure = ElementTree.SubElement(case, "failure", type=outcome.error, message=outcome.error)
                explained = "\n\n".join(map(self._explain, causes_of([outcome])))
                failure.text = _NOT_XML.sub("", explained or self._describe(outcome, True))
        return ElementTree.tostring(suites, encoding="utf-8", xml_declaration=True)

    def _explain(self, cause: Cause) -> str:
        example, effect = cause.example, cause.effect()
        fields = {
            "effect": "" if effect == cause.reason.what else effect,
            "fix": cause.reason.fix,
        }
        lines = [cause.headline(), *(f"{name}: {text}" for name, text in fields.items() if text)]
        return "\n".join([*map(self.secrets.mask, lines), *self._next_steps(example)])

    def _describe(self, outcome: Outcome, in_full: bool) -> str:
        message = outcome.message if in_full else outcome.message.partition(" Its output ends:")[0]
        return "\n".join([f"{outcome.error}: {outcome.title}", self.secrets.mask(message), *self._next_steps(outcome)])

    def _next_steps(self, outcome: Outcome) -> list[str]:
        lines = [f"artifacts: {outcome.artifacts}", f"reproduce: {self.reproduce(outcome)}"]
        if outcome.verifiable:
            settings = f"FIRST_PHASE=VERIFY FIRST_WORK_DIR={shlex.quote(outcome.artifacts)}"
            lines.append(f"verify again: {settings} {self.command}")
        return lines
