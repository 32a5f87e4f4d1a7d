"""What happens on a device by day, for whichever part of the agent wants to know."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nightfleet_core.day.alarms import Alarm
from nightfleet_core.plugins import installed
from nightfleet_core.protocol.names import file_name_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordsChanged:
    """A task's records were added to, corrected, taken back or erased."""

    task: str


@dataclass(frozen=True)
class ReleaseChanged:
    """A job has another model in service, or none any more."""

    task: str
    job: str
    release: int | None


@dataclass(frozen=True)
class AlarmChanged:
    """An alarm opened or closed."""

    task: str
    alarm: Alarm
    number: int = 0  # after an undo, another alarm may have the same subject and `since`


Event = RecordsChanged | ReleaseChanged | AlarmChanged


class NotTaken(Exception):
    """A listener cannot act on an event yet, and has told why in a way of its own."""


class Events:
    """Passes each event to every listener in this process, on the thread that announces it.

    So a listener only notes the event, and wakes a thread of its own for the work. A change of
    records also leaves a mark in the home, by which a running agent hears of a command's.
    """

    def __init__(self, home: Path) -> None:
        self._marks = home / "records"
        self._listeners: list[Callable[[Event], None]] = []
        self._heard: dict[str, int] = {}
        self._tasks: list[str] | None = None
        self._lock = threading.Lock()

    def listen(self, listener: Callable[[Event], None]) -> None:
        self._listeners.append(listener)

    def announce(self, event: Event) -> bool:
        """Return whether every listener took it."""
        if isinstance(event, RecordsChanged):
            self._leave_mark(event.task)
        return self._tell(event)

    def look_for_marks(self) -> None:
        """Tell of other processes' changes. The first look tells of all, for those made earlier."""
        self._tasks = self._tasks or list(installed("task"))
        for task in self._tasks:
            with self._lock:
                before = self._heard.get(task)
                with suppress(OSError):
                    self._heard[task] = self._mark(task).stat().st_mtime_ns
                is_new = self._heard.get(task) != before
            if is_new:
                self._tell(RecordsChanged(task))

    def _leave_mark(self, task: str) -> None:
        mark = self._mark(task)
        with self._lock, suppress(OSError):  # on a full disk, this process still hears of it
            mark.unlink(missing_ok=True)  # it is root's after a command that root ran
            mark.touch()
            # The kernel's own stamps are coarse enough for two changes to share one.
            os.utime(mark, ns=(time.time_ns(),) * 2)
            self._heard[task] = mark.stat().st_mtime_ns

    def _mark(self, task: str) -> Path:
        return self._marks / f"{file_name_of(task)}.changed"

    def _tell(self, event: Event) -> bool:
        is_taken = True
        for listener in self._listeners:
            try:
                listener(event)
            except Exception as error:  # what was announced has happened all the same
                is_taken = False
                if not isinstance(error, NotTaken):
                    log.exception("A listener met an error")
        return is_taken
