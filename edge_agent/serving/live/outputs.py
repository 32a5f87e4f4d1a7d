"""Turns the agent's events, and the clock, into what each output of settings.toml sends."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from edge_agent.home.events import AlarmChanged, Event, NotTaken, RecordsChanged
from edge_agent.home.folder import Home
from edge_agent.home.live_settings import Output, Trigger
from edge_agent.home.queues import Outbox, Spool
from edge_agent.home.settings import Settings
from edge_agent.serving.api import Predict
from edge_agent.serving.live import forgetting
from edge_agent.serving.live.places import Place, UsedPlaces, answer_to, places_of
from edge_agent.serving.live.reminders import Reminders
from edge_agent.serving.live.senders import Post, Sender
from edge_agent.serving.live.site import Site
from edge_agent.serving.live.workers import Problems, Worker
from edge_agent.serving.shelf import NothingServed, Shelf
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.pace import Reminder
from nightfleet_core.task import Answer
from nightfleet_core.values import Json

_Numbered = dict[int, tuple[Output, list[Sender]]]


class _Answers(Worker):
    """Asks the questions of one task's outputs, each when its time or its event has come."""

    rest = 3.0  # so that a stream of records costs about a quarter of a core

    def __init__(self, task: str, predict: Predict, problems: Problems) -> None:
        super().__init__(f"The outputs of {task}", problems)
        self.asking = threading.Lock()
        self._predict = predict
        self._outputs: _Numbered = {}
        self._due: dict[int, float] = {}
        self._answered: set[int] = set()

    def follow(self, outputs: _Numbered) -> None:
        self._outputs, self._due, self._answered = outputs, {}, set()
        self.wake()

    def ask_again(self, is_meant: Callable[[Output], bool]) -> None:
        """Also those that have no answer yet, since the event may be what they lacked."""
        for number, (output, _) in self._outputs.items():
            if is_meant(output) or number not in self._answered:
                self._due.pop(number, None)
                self.wake()

    def step(self) -> float | None:
        outputs, due = self._outputs, self._due
        for number, (output, senders) in outputs.items():
            if due.get(number, 0) <= (now := time.monotonic()):
                due[number] = now + 60 * (output.interval_minutes or math.inf)
                with self.asking, self.problems.noting(f"Output {number}"):
                    self._put_out(number, output, senders)
        soonest = min((due.get(number, 0) for number in outputs), default=math.inf)
        return None if math.isinf(soonest) else min(soonest - time.monotonic(), 86_400)

    def _put_out(self, number: int, output: Output, senders: list[Sender]) -> None:
        try:
            answer = answer_to(self._predict, output.task, output.question).model_dump_json()
        except Refusal as refusal:
            self._answered.discard(number)
            if isinstance(refusal, NothingServed):
                return
            raise
        self._answered.add(number)
        for sender in senders:
            sender.put(answer, number)


class Outputs:
    """The workers of all outputs."""

    def __init__(
        self,
        home: Home,
        shelf: Shelf,
        predict: Predict,
        problems: Problems,
        site: Callable[[], Site | None],
    ) -> None:
        self._home, self._shelf, self._predict = home, shelf, predict
        self.outbox, self._settings = Outbox(home.folder), Settings()
        self._post = Post(home, self.outbox, UsedPlaces(home), problems, site, self._is_forgetting)
        self._outputs: _Numbered = {}
        self._senders: dict[Place, Sender] = {}
        self._answers: dict[str, _Answers] = {}
        self._reminders: list[Reminders] = []
        self._owed = home.forget_mark.with_suffix(".owed")
        self._must_sift = self._owed.exists()
        self._renewing = Reminder(0, 2, longest=300)
        self._renewed: list[Place] | None = None
        self._is_set_up = self._are_all_known = False

    def follow(self, settings: Settings, *, are_all_known: bool) -> None:
        self._is_set_up = False
        self._settings, self._renewed, self._renewing.due_at = settings, None, 0
        outputs: _Numbered = {}
        for number, output in enumerate(settings.outputs, 1):
            outputs[number] = output, list(map(self._sender, places_of(output, settings)))
            for sender in outputs[number][1]:
                sender.belong_to(number, output)
        self._outputs, self._are_all_known, self._is_set_up = outputs, are_all_known, True
        asking = {number: its for number, its in outputs.items() if not its[0].tells_events}
        for task in {output.task for output, _ in asking.values()} - self._answers.keys():
            self._answers[task] = _Answers(task, self._predict, self._post.problems)
        for task, answers in self._answers.items():
            answers.follow({number: its for number, its in asking.items() if its[0].task == task})
        for reminders in self._reminders:
            reminders.stop()
        self._reminders = [
            Reminders(number, output, senders, self._shelf, self._post)
            for number, (output, senders) in outputs.items()
            if "departure" in output.on
        ]
        for reminders in self._reminders:
            reminders.wake()
        self._stop_unused_senders()
        if are_all_known:
            self._drop_unused_lines()

    def stop(self) -> None:
        for worker in (*self._answers.values(), *self._reminders, *self._senders.values()):
            worker.stop()

    def hear(self, event: Event) -> None:
        if isinstance(event, AlarmChanged):
            self._queue_alarm(event)
            return
        trigger = "records" if isinstance(event, RecordsChanged) else "release"
        if answers := self._answers.get(event.task):
            answers.ask_again(lambda output: trigger in output.on)
        for reminders in self._reminders:
            if reminders.output.task == event.task:
                reminders.reconsider()

    def answered(self, task: str, about: str, key: str, answer: Answer) -> None:
        told = {"about": about, **answer.model_dump(mode="json")}
        self._tell("question", task, [about, key], told)

    def senders_for(self, trigger: Trigger, task: str) -> list[Sender]:
        return [
            sender
            for output, senders in self._outputs.values()
            if output.task == task and trigger in output.on
            for sender in senders
        ]

    def connected(self, has_forgotten: bool) -> None:
        """A broker that has forgotten the agent has also lost the answers that it retained."""
        for answers in list(self._answers.values()) if has_forgotten else ():
            answers.ask_again(lambda output: output.topic is not None)
        for sender in list(self._senders.values()):
            if sender.place.broker:
                sender.wake()

    def renew_after_forget(self, spool: Spool, *, are_all_known: bool) -> None:
        """Also when the command has done it, since an older answer may have been on its way."""
        # Renamed first, so that a forget during the renewal brings another.
        if self._home.forget_mark.exists():
            self._must_sift, self._renewed, self._renewing = True, None, Reminder(0, 2, longest=300)
            self._post.problems.drop_quotes()
            self._home.forget_mark.replace(self._owed)
        if not self._owed.exists():
            return
        if is_new := self._renewed is None and self._renewing.is_due(time.monotonic()):
            try:
                self._renew(spool)
            finally:
                self._must_sift = False
        renewed = self._renewed or []
        is_done = self._renewed is not None and are_all_known
        if is_done and not any(self._senders[place].owes_an_answer for place in renewed):
            self._post.used.change(drop=[each for each in renewed if each not in self._in_use()])
            self._stop_unused_senders()
            self._renewed = None
            self._owed.unlink()
        elif not is_new:
            raise Refusal("One may still name a forgotten household. It is tried again.")

    def _renew(self, spool: Spool) -> None:
        used, settings = self._post.used, self._settings
        with ExitStack() as held:
            for answers in self._answers.values():
                held.enter_context(answers.asking)
            new = forgetting.new_answers(used, settings, self._predict)
            reached = [place for place in new if forgetting.can_reach(place, settings)]
            for place in reached:
                self._sender(place).put(new[place])
        if not forgetting.sift(self._home, used, self.outbox, spool):
            self._renewed = [place for place in reached if place.keeps_messages]

    def _is_forgetting(self) -> bool:
        return self._home.forget_mark.exists() or self._must_sift

    def _queue_alarm(self, changed: AlarmChanged) -> None:
        alarm = changed.alarm
        state = "open" if alarm.until is None else "closed"
        with self._post.problems.noting("Queueing an alarm"):
            if self._lacks_a_place(changed.task):
                raise Refusal("It waits until settings.toml is right.")
            key = [state, alarm.subject, alarm.since, str(changed.number)]
            self._tell("alarm", changed.task, key, {"state": state, **alarm._asdict()})
            return
        raise NotTaken

    def _lacks_a_place(self, task: str) -> bool:
        """Whether a slip in the settings may hide where that task's alarms are to go."""
        if not self._is_set_up:
            return True
        wanted = [its for its in self._settings.outputs if its.task == task and "alarm" in its.on]
        if not self.senders_for("alarm", task):
            return bool(wanted) or not self._are_all_known
        lacks_broker = self._settings.site_broker is None and any(each.topic for each in wanted)
        return lacks_broker and not self._are_all_known

    def _tell(self, event: Trigger, task: str, key: list[str], told: Json) -> None:
        if senders := self.senders_for(event, task):
            self._post.send(senders, [self._post.letter(event, task, key, told)])

    def _sender(self, place: Place) -> Sender:
        if place not in self._senders:
            self._senders[place] = Sender(place, self._post)
        return self._senders[place]

    def _in_use(self) -> set[Place]:
        return {sender.place for _, senders in self._outputs.values() for sender in senders}

    def _stop_unused_senders(self) -> None:
        for place in self._senders.keys() - self._in_use():
            self._senders.pop(place).stop()

    def _drop_unused_lines(self) -> None:
        in_use = {place.line for place in self._in_use() if place.takes_events}
        for line in self.outbox.lines().keys() - in_use:
            while waiting := self.outbox.oldest(line, 1000):
                self.outbox.remove(waiting)
                words = "Deleted, as the settings no longer name their destination: {}."
                self._post.problems.count("Waiting outputs", len(waiting), words.format)
