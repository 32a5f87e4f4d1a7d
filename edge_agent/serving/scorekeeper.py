"""Keeps the scorecards and the alarms up to date, on a thread that sleeps until records change."""

import logging
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime

from sqlite_utils import Database

from edge_agent.home.events import AlarmChanged, Event, RecordsChanged, ReleaseChanged
from edge_agent.home.folder import Home
from edge_agent.serving.releases import Installed
from edge_agent.serving.shelf import AskFleet, NothingServed, Shelf
from nightfleet_core.day import alarms, tables
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task
from nightfleet_core.storage.database import transaction
from nightfleet_core.task import Answer

log = logging.getLogger(__name__)

SETTLE_SECONDS = 1.0  # outputs go first, and the stations of one step come together
PATIENCE_SECONDS = 20.0  # for which a reader or a new release waits while it catches up
_REST = 10  # times the CPU time of its last turn, so that a busy feed costs a tenth of a core
_GIVE_WAY_SECONDS = 0.15  # after each day of a backlog: SQLite's writers try ten times a second
_RETRY_SECONDS, _RETELL_SECONDS = 60.0, 10.0
_MANY_ANSWERS, _MOST_ANSWERS = 32, 256  # that wait to be kept: so many hasten the next turn
_NO_JOB = "It is no longer watched, since the device serves no job for it."

_Asked = tuple[str | None, str, int]  # the job, the question, and how often records had changed


class Scorekeeper:
    """Runs the tasks' `keep_score` and `watch`. Unless it is started, it announces nothing."""

    def __init__(self, home: Home, shelf: Shelf) -> None:
        self._home, self._shelf, self._settings = home, shelf, home.settings()
        self._changed, self._working = threading.Condition(), threading.Lock()
        self._due: dict[str, float] = {}
        self._changes = 0
        self._rest_until = 0.0
        self._answers: dict[str, dict[_Asked, Answer]] = {}
        self._run, self._started_at = "", 0.0
        self.faults: dict[str, str] = {}  # by task
        self.turns = 0  # after each, the open alarms may be others

    def start(self) -> None:
        self._run, self._started_at = secrets.token_hex(8), time.monotonic()
        self._home.events.listen(self._hear)
        for task in self._home.tasks(faults={}):
            self._look_at(task.name, SETTLE_SECONDS)
        threading.Thread(target=self._work, daemon=True).start()

    def predict(
        self, task: str, job: str | None, asked: Mapping[str, object], ask_fleet: AskFleet
    ) -> Answer:
        """The shelf's answer, which is only held on to. The next turn keeps it."""
        answer = self._shelf.predict(task, job, asked, ask_fleet)
        if self._shelf.choose(task, job).task.scores_answers:
            with self._changed:
                answers = self._answers.setdefault(task, {})
                answers.pop(key := (job, repr(asked), self._changes), None)
                answers[key] = answer
                if len(answers) == _MANY_ANSWERS:
                    self._rest_until = 0
                    self._look_at(task, 0)
                if len(answers) > _MOST_ANSWERS:
                    del answers[next(iter(answers))]
        return answer

    @contextmanager
    def handing_over(self) -> Iterator[None]:
        """The old release forecasts what is due, and the new one sees where the records stand."""
        self.keep_up()
        yield
        self.keep_up()

    def keep_up(self, task: str | None = None, patience: float = PATIENCE_SECONDS) -> bool:
        """Take turns on this thread, for one task or all. Return whether nothing is left to do."""
        deadline = time.monotonic() + patience
        names = [each.name for each in self._home.tasks(faults={}) if task in (None, each.name)]
        for name in names:
            while self._turn(name):
                if time.monotonic() > deadline:
                    return False
        return True

    def _hear(self, event: Event) -> None:
        if isinstance(event, RecordsChanged | ReleaseChanged):
            self._changes += 1
            self._look_at(event.task, SETTLE_SECONDS)

    def _look_at(self, task: str, after: float) -> None:
        with self._changed:
            self._due[task] = min(time.monotonic() + after, self._due.get(task, math.inf))
            self._changed.notify()

    def _work(self) -> None:
        while True:
            task = self._next_due()
            started = time.thread_time()
            if self._turn(task):
                self._look_at(task, _GIVE_WAY_SECONDS)
            else:
                self._rest_until = time.monotonic() + _REST * (time.thread_time() - started)

    def _next_due(self) -> str:
        with self._changed:
            while True:
                task = min(self._due, key=self._due.__getitem__, default=None)
                if task is None:
                    self._changed.wait()
                elif (wait := max(self._due[task], self._rest_until) - time.monotonic()) > 0:
                    self._changed.wait(wait)
                else:
                    del self._due[task]
                    return task

    def _turn(self, name: str) -> bool:
        """Whether more is left. A fault is kept for `agent status`, and stops nothing else."""
        try:
            with self._working, self._home.records(find_task(name)) as db:
                is_left = self._keep(name, db)
                if self._run:
                    self._tell(name, db)
                self.turns += 1
        except Exception as error:  # a task's hooks may be a user's code
            fault = f"The scorecard and the alarms for {name} are behind: {error}"
            if self.faults.get(name) != fault and self._run:
                is_known = isinstance(error, Refusal | OSError | sqlite3.OperationalError)
                log.warning("%s", fault, exc_info=not is_known)
            self.faults = self.faults | {name: fault}
            self._look_at(name, _RETRY_SECONDS)
            return False
        self.faults = {task: fault for task, fault in self.faults.items() if task != name}
        return is_left

    def _keep(self, name: str, db: Database) -> bool:
        try:
            installed = self._shelf.choose(name, None)
        except NothingServed:
            self._close_alarms(db)
            return False
        task, served = installed.task, installed.served
        self._settings.refresh()
        wanted = self._settings.current.alarms
        with transaction(db):
            if not tables.has_tables(db):
                tables.migrations.apply(db)
            answers = self._answers_of(installed)
            is_left = task.keep_score(db, served, list(answers.values()))
            uptime = time.monotonic() - self._started_at
            watching = alarms.Watching(wanted.sensitivity, time.time(), self._run, uptime)
            wait = task.watch(db, served, watching)
        if wait is not None:
            self._look_at(name, wait)
        if not is_left:
            with self._changed:
                held = self._answers.get(name, {}).items()
                self._answers[name] = {key: its for key, its in held if answers.get(key) is not its}
        # Not amid a backlog, since the next model would forecast none of it.
        return is_left or self._shelf.reconsider(installed, db)

    def _close_alarms(self, db: Database) -> None:
        """Without a job nothing would ever close them. A release that does not open may mend."""
        found = alarms.open_alarms(db)
        if found and self._shelf.troubles.keys().isdisjoint(self._home.store().serving()):
            now = datetime.now().isoformat(timespec="seconds")
            with transaction(db):
                for each in found:
                    text = f"{each.text} {_NO_JOB}"
                    alarms.raise_alarm(db, each.subject, each.kind, each.since, text)
                    alarms.close_alarm(db, each.subject, now)

    def _answers_of(self, installed: Installed) -> dict[_Asked, Answer]:
        with self._changed:
            return {
                key: answer
                for key, answer in self._answers.get(installed.brief.task, {}).items()
                if key[0] in (None, installed.brief.job)
                and answer.release == installed.served.release
                and answer.model == installed.choice.model  # a stand-in has the same release
            }

    def _tell(self, task: str, db: Database) -> None:
        """Only what is committed. A kill in between may tell it twice, under the same name."""
        if tables.has_tables(db):
            with transaction(db):
                for number, each in alarms.untold(db):
                    if not self._home.events.announce(AlarmChanged(task, each, number)):
                        self._look_at(task, _RETELL_SECONDS)
                        break  # the later ones wait too, so that they come in order
