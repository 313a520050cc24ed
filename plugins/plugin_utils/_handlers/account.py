"""What one host owes in one play: when an earlier run's notification is made again, and when an entry is cleared."""

from __future__ import annotations

import enum
import typing as t
from dataclasses import dataclass, field

from .journal import Journal, Notification
from .matching import HandlerId, handlers_for

_BEFORE_THIS_RUN = 0


class Ending(enum.Enum):
    """How a handler ended. A resumed one sees the new run's variables, in which no task has changed anything."""

    DONE = "it ran, its failure was ignored, or it is not meant for this host"
    SKIPPED = "its `when` was false, which it may not have been in the run that notified it"
    PARTLY_SKIPPED = "the same, for one of the tasks that it includes"


class HandlerRun(t.NamedTuple):
    handler: t.Any
    number: int  # counts the tasks that the run has started
    ending: Ending = Ending.DONE


@dataclass
class Account:
    host: t.Any
    play: t.Any
    journal: Journal
    inherited: list[Notification]  # what ended runs left for this very host and play
    due: set[HandlerId] = field(default_factory=set)
    including: HandlerRun | None = None  # a handler whose included tasks are still running
    _ended: dict[HandlerId, HandlerRun] = field(default_factory=dict)  # the latest run of each
    _resumed: set[Notification] = field(default_factory=set)
    _flushed: set[Notification] = field(default_factory=set)  # resumed, and handed to a flush

    def resume(self, is_time: t.Callable[[Notification], bool]) -> list[str]:
        """Notify the handlers of the inherited entries whose time has come. Returns the names."""
        names = set()
        for notification in self._waiting():
            if notification not in self._resumed and is_time(notification):
                for handler in handlers_for(notification.name, self.play):
                    handler.notify_host(self.host)
                    self.due.add(HandlerId.of(handler))
                    self._resumed.add(notification)
                    names.add(notification.name)
        return sorted(names)

    def note_flush(self) -> None:
        self._flushed |= self._resumed

    def pending(self) -> list[str]:
        """The inherited names that no flush has had yet, and that the play has handlers for."""
        return sorted({each.name for each in self._waiting() if handlers_for(each.name, self.play)})

    def clear(self, run: HandlerRun, own: t.Iterable[Notification]) -> list[Notification]:
        """Remove each entry all of whose handlers have ended since it was written. `own` are this run's entries.

        Returns the entries that are still owed because a handler was skipped.
        """
        self.due.discard(HandlerId.of(run.handler))
        self._ended[HandlerId.of(run.handler)] = run
        for notification in own:
            if self._runs_for(notification, notification.writer.task):
                self.journal.remove(notification)
        owed = []
        for notification in [each for each in self.inherited if each.path.exists()]:
            if runs := self._runs_for(notification, _BEFORE_THIS_RUN):
                owed += self._keep_skipped(notification, runs)
        return owed

    def _waiting(self) -> list[Notification]:
        return [
            each for each in self.inherited if not each.by_hand and each not in self._flushed and each.path.exists()
        ]

    def _runs_for(self, notification: Notification, written: int) -> list[HandlerRun]:
        """Empty unless all of its handlers have ended since."""
        handlers = handlers_for(notification.name, self.play)
        runs = [run for each in handlers if (run := self._ended.get(HandlerId.of(each))) and run.number > written]
        return runs if len(runs) == len(handlers) else []

    def _keep_skipped(self, notification: Notification, runs: list[HandlerRun]) -> list[Notification]:
        """Narrow an entry to its skipped handlers, or every later run would repeat those that did run."""
        kept = []
        for run in runs:
            if run.ending is Ending.DONE:
                continue
            name = str(run.handler.get_name()) if len(runs) > 1 and run.handler.name else notification.name
            alone = len(runs) == 1 or len(handlers_for(name, self.play)) == 1
            by_hand = notification.by_hand or run.ending is Ending.PARTLY_SKIPPED or not alone
            kept.append(self.journal.add(name, notification.play, notification.writer, notification.origin, by_hand))
        if notification.path not in {each.path for each in kept}:
            self.journal.remove(notification)
        self.inherited += [each for each in kept if each not in self.inherited]
        self._flushed.update(kept)
        return kept
