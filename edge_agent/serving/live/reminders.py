"""Queues each resident's reminder a set time before the likely departure, once a day."""

import time
from datetime import date, datetime, timedelta

from pydantic import ValidationError

from edge_agent.home.live_settings import Output
from edge_agent.serving.live.senders import Post, Sender
from edge_agent.serving.live.workers import Worker
from edge_agent.serving.releases import Installed
from edge_agent.serving.shelf import NothingServed, Shelf
from nightfleet_core.day.outputs import Departure
from nightfleet_core.errors import Refusal, explain

GRACE = timedelta(minutes=10)  # past the likely departure, after which a reminder is no use
_LONGEST_SLEEP = 60.0  # so that it follows a clock that is set
_PLANNING_SHARE = 0.01  # of a core, while records keep coming


class Reminders(Worker):
    """The reminders of one output."""

    longest_retry = _LONGEST_SLEEP

    def __init__(
        self, number: int, output: Output, senders: list[Sender], shelf: Shelf, post: Post
    ) -> None:
        super().__init__(f"Output {number}", post.problems)
        self.output, self._senders, self._shelf, self._post = output, senders, shelf, post
        self._before = timedelta(minutes=output.minutes_before)
        self._days: set[date] = set()
        self._plan: list[Departure] = []
        self._is_stale, self._may_plan_at = True, 0.0

    def reconsider(self) -> None:
        self._is_stale = True
        self.wake()

    def step(self) -> float | None:
        job = self.output.question.get("job")
        try:
            installed = self._shelf.choose(self.output.task, job and str(job))
        except NothingServed:
            return None
        moment = installed.now()
        now = moment.replace(tzinfo=None)
        days = {now.date(), (now + self._before).date()}
        # Always just before one goes out: its resident may have left, or have been forgotten.
        may_plan = self._due(now) or time.monotonic() >= self._may_plan_at
        if days != self._days or (self._is_stale and may_plan):
            self._make_plan(installed, days)
        letters = [
            self._post.letter(
                "departure",
                self.output.task,
                (each.village, each.household, str(each.time.date())),
                each.message,
                until=moment.timestamp() + (each.time + GRACE - now).total_seconds(),
            )
            for each in self._due(now)
        ]
        self._post.send(self._senders, letters)
        self._plan = [each for each in self._plan if each.earliest - self._before > now]
        waits = [(each.earliest - self._before - now).total_seconds() for each in self._plan]
        waits += [self._may_plan_at - time.monotonic()] * self._is_stale
        return min([_LONGEST_SLEEP, *waits])

    def _due(self, now: datetime) -> list[Departure]:
        return [
            each for each in self._plan if each.earliest - self._before <= now < each.time + GRACE
        ]

    def _make_plan(self, installed: Installed, days: set[date]) -> None:
        self._is_stale, self._days, self._plan = False, set(), []
        asked = {key: str(each) for key, each in self.output.question.items() if key != "job"}
        try:
            question = installed.task.question_type.model_validate(asked)
        except ValidationError as error:
            raise Refusal(f"The question is wrong. {explain(error)}") from error
        started, task = time.thread_time(), installed.task
        with self._post.home.records(task) as db:
            plans = [task.departures(db, installed.served, question, day) for day in sorted(days)]
            self._plan, self._days = [each for plan in plans for each in plan], days
        self._may_plan_at = time.monotonic() + (time.thread_time() - started) / _PLANNING_SHARE
