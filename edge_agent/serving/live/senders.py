"""A worker for each destination, which tries until that has taken what waits for it."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from edge_agent.home.folder import Home
from edge_agent.home.live_settings import Output
from edge_agent.home.queues import OUTBOX_BYTES, OUTBOX_MESSAGES, Letter, Outbox, Waiting
from edge_agent.serving.live.places import (
    Place,
    UsedPlaces,
    append_events,
    connected_to,
    post,
    put_answer,
)
from edge_agent.serving.live.site import Rejected, Site
from edge_agent.serving.live.workers import Problems, Worker
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Json

_AT_ONCE = 100
_HEAD_START_SECONDS = 0.5


@dataclass(frozen=True)
class Post:
    """What every sender needs."""

    home: Home
    outbox: Outbox
    used: UsedPlaces
    problems: Problems
    site: Callable[[], Site | None]
    is_forgetting: Callable[[], bool]  # while what waits may name a forgotten household

    def letter(
        self, event: str, task: str, key: Sequence[object], told: Json, until: float | None = None
    ) -> Letter:
        """`key` says which event it is. A receiver that gets one twice can tell by its `id`."""
        id_ = self.outbox.id_of(event, task, *key)
        head = {"event": event, "id": id_, "device": self.home.identity.name, "task": task}
        return Letter(id_, task, json.dumps(head | told | head, ensure_ascii=False), until)

    def send(self, senders: Sequence["Sender"], letters: Sequence[Letter]) -> None:
        if not (senders and letters):
            return
        lost = self.outbox.add({each.place.line for each in senders}, letters, time.time())
        for sender in senders:
            if count := lost.pop(sender.place.line, 0):
                limit = f"{OUTBOX_MESSAGES:,} messages or {OUTBOX_BYTES >> 20} MiB"
                sender.count_lost(count, f"It holds {limit}, and the oldest made way.")
            sender.wake()


class Sender(Worker):
    """Delivers a destination's events in order, or else each output's newest answer."""

    def __init__(self, place: Place, post: Post) -> None:
        super().__init__(f"The output to {place}", post.problems)
        self.place, self._post = place, post
        self._token: str | None = None
        # By output. They wait in memory only, since each start makes new ones.
        self._answers: dict[int | None, str] = {}
        self._changed = threading.Condition()

    @property
    def owes_an_answer(self) -> bool:
        return bool(self._answers)

    def belong_to(self, number: int, output: Output) -> None:
        self.subject = f"Output {number}, to {self.place}"
        self._token = output.token.get_secret_value() if output.token else None
        self.wake()

    def put(self, answer: str, output: int | None = None) -> None:
        """An empty answer withdraws the last one. One of no output replaces all that wait."""
        with self._changed:
            waiting = () if output is None else self._answers.items()
            self._answers = {key: its for key, its in waiting if key not in (output, None)}
            self._answers[output] = answer
            self.wake()
            # So that a program which hears of an answer on a topic finds it in the file too.
            if not (self.place.broker or self.place.is_url or self._post.is_forgetting()):
                self._changed.wait_for(lambda: not self._answers, _HEAD_START_SECONDS)

    def count_lost(self, more: int, why: str) -> None:
        subject = f"The queue for {self.place}"
        self.problems.count(subject, more, lambda count: f"Messages lost: {count}. {why}")

    def step(self) -> float | None:
        if self._post.is_forgetting():
            return 0.2
        if self.place.broker and not ((site := self._post.site()) and site.is_up):
            return None  # that has its own notice, and a connection wakes it
        with self._changed:
            oldest = next(iter(self._answers.items()), None)
        if oldest is not None:
            self._put_answer(*oldest)
            return 0
        if not self.place.takes_events:
            return None
        outbox = self._post.outbox
        if not (waiting := outbox.oldest(self.place.line, 1 if self.place.is_url else _AT_ONCE)):
            return None
        now = time.time()
        if late := [each for each in waiting if each.until is not None and each.until < now]:
            outbox.remove(late)
            self.count_lost(len(late), "The time of these reminders passed while they waited.")
        else:
            self._send_events(waiting)
        return 0

    def _put_answer(self, output: int | None, answer: str) -> None:
        self._post.used.change(add=[self.place] if answer else [])
        try:
            with self._in_plain_words():
                put_answer(self._post.home, self.place, answer, self._post.site(), self._token)
        except Rejected as refusal:
            self.count_lost(1, str(refusal))
        with self._changed:
            if self._answers.get(output) is answer:
                del self._answers[output]
                self._changed.notify_all()

    def _send_events(self, waiting: list[Waiting]) -> None:
        place, bodies = self.place, [each.body for each in waiting]
        self._post.used.change(add=[place])
        try:
            if place.is_url:
                post(place.name, self._token, bodies[0])
            elif place.broker:
                messages = [(place.name, body.decode()) for body in bodies]
                connected_to(place, self._post.site()).deliver(messages, retain=False)
            else:
                with self._in_plain_words():
                    append_events(self._post.home.folder / place.name, bodies)
        except Rejected as refusal:
            waiting = [max(waiting, key=lambda each: len(each.body))]
            self.count_lost(1, str(refusal))
        self._post.outbox.remove(waiting)

    @contextmanager
    def _in_plain_words(self) -> Iterator[None]:
        """The system's own words would name a temporary file, which the owner never saw."""
        try:
            yield
        except OSError as error:
            cause = f"It cannot be written: {error.strerror or error}."
            folder = (self._post.home.folder / self.place.name).parent
            if isinstance(error, FileNotFoundError) and not folder.exists():
                cause = f"The folder {folder} does not exist. Make it, or name another file."
            raise Refusal(f"{cause} It is tried again.") from error
