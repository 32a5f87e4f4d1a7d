"""The agent's rules: a state machine with no clock, socket or database.

A message, a finished chore or a tick goes in. Messages to send and chores to do come out.
"""

from dataclasses import dataclass

from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.pace import Reminder, beat_seconds
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.terms import Holdings

# Without a word from the coordinator for this long, a night's memory is given back.
ABANDONED_AFTER = 3600.0
KEPT_MODELS = 8  # whose graphs stay, for a device that several jobs share


@dataclass(frozen=True)
class Rest:
    """The chore that frees a night's memory, once the night is over."""


@dataclass(frozen=True)
class Serving:
    """The outcome of installing or withdrawing a job's release."""

    job: str
    release: int | None
    trouble: str | None = None


Chore = m.Order | m.Sum | m.Serve | m.Withdraw | Rest
Done = m.Reply | m.Part | None | Serving


class DeviceRules:
    """What a device says and does next, given messages, finished chores and the time."""

    def __init__(self, hello: m.Hello) -> None:
        self.send: list[m.Message] = []
        self.chores: list[Chore] = []
        self.hello = hello
        self.reply: m.Reply | None = None
        self.heard_at: float | None = None  # from the coordinator
        self.clock_offset: float | None = None  # add it to `now` for the coordinator's time
        self.removals: m.Removals | None = None  # as the coordinator last told them
        self.addresses: tuple[HostPort, ...] = ()  # that it has told, until they are stored
        self._turn: m.Turn | None = None  # of the newest order, also one that was declined
        self._part: m.Part | None = None
        self._repeat_part = Reminder(0, 0, 0)
        self._installing: dict[str, m.Serve | m.Withdraw] = {}  # by job
        self._passed_over: set[str] = set()  # jobs for which another order came meanwhile
        self._ordered_blobs: list[Blob] = []
        self._recent_graphs: list[list[Blob]] = []
        self._offered_blobs: dict[str, list[Blob]] = {}  # or a refused release would travel again
        self._last_ended = 0
        self._beat_at = 0.0
        self._stretch = 1.0

    @property
    def is_in_a_night(self) -> bool:
        return self._turn is not None

    def is_wanted(self, turn: m.Turn) -> bool:
        return self._turn == turn and self.reply is None

    def is_new(self, turn: m.Turn) -> bool:
        return turn.night > self._last_ended and (self._turn is None or turn > self._turn)

    def decline(self, turn: m.Turn, reason: str, now: float) -> None:
        """An order whose files are not worth fetching."""
        self.heard_at = now
        if self.is_new(turn):
            self._turn, self._part = turn, None
            self.reply = m.Declined(turn=turn, reason=reason[: m.MAX_REASON_LENGTH])
        self._repeat_reply(turn)

    def connected(self, now: float) -> None:
        self._say_hello(now)
        if self._part is not None:
            self.send.append(self._part)

    def hold(self, holdings: dict[str, Holdings], now: float) -> None:
        self._change_hello(now, holdings=holdings)

    def notice(self, notices: dict[str, str], now: float) -> None:
        self._change_hello(now, notices=notices)

    def have_stored(self, addresses: tuple[HostPort, ...], now: float) -> None:
        """Also when they are the same as before: the coordinator tells them until it hears this."""
        self.hello = self.hello.with_(addresses=addresses)
        self._say_hello(now)

    def receive(self, message: m.Message, now: float) -> None:
        self.heard_at = now
        match message:
            case m.Welcome(ended=ended, wants_hello=wants_hello):
                self._last_ended = max(self._last_ended, ended)
                self._stretch, self.removals = message.stretch, message.removals
                self.addresses = message.addresses
                if message.clock is not None:
                    self.clock_offset = message.clock - now
                if self._turn is not None and self._turn.night <= ended:
                    self._rest()
                if wants_hello:
                    self._say_hello(now)
            case _ if isinstance(message, m.Order):
                self._take(message)
            case m.Sum(turn=turn, index=index):
                if self._part is not None and (self._part.turn, self._part.index) == (turn, index):
                    self._part = None
                    self.chores.append(message)
            case m.Excused(turn=turn) if self.is_wanted(turn):
                self._part, self.reply = None, m.Declined(turn=turn, reason="was left behind")
            case m.Serve(job=job) | m.Withdraw(job=job) if job not in self._installing:
                self._installing[job] = message
                self._offered_blobs[job] = message.blobs()
                self.chores.append(message)
            case m.Serve(job=job) | m.Withdraw(job=job) if message != self._installing[job]:
                self._passed_over.add(job)

    def finish(self, done: Done, now: float) -> None:
        if isinstance(done, Serving):
            self._note_release(done, now)
        elif done is None or not self.is_wanted(done.turn):
            return
        elif isinstance(done, m.Part):
            self._part, self._repeat_part = done, Reminder(now + 1, wait=1, longest=4)
            self.send.append(done)
        else:
            self._part, self.reply = None, done
            self.send.append(done)

    def tick(self, now: float) -> None:
        if self._part is not None and self._repeat_part.is_due(now):
            self.send.append(self._part)
        # A device that the coordinator has not answered yet keeps asking at the quicker pace.
        is_idle = self._turn is None and self.heard_at is not None
        if now - self._beat_at >= beat_seconds(self._stretch, is_idle=is_idle):
            self._beat_at = now
            self.send.append(m.Beat(checksum=self.hello.checksum()))
        if self._turn is not None and now - (self.heard_at or now) > ABANDONED_AFTER:
            self._rest()

    def needed_blobs(self) -> list[Blob]:
        """Graphs stay past their night, so that they do not travel again."""
        replied = self.reply.blobs() if self.reply else []
        lists = *self._recent_graphs, *self._offered_blobs.values(), self._ordered_blobs, replied
        return [blob for blobs in lists for blob in blobs]

    def _take(self, order: m.Order) -> None:
        if not self.is_new(order.turn):
            self._repeat_reply(order.turn)
            return
        self._turn, self.reply, self._part = order.turn, None, None
        if isinstance(order, m.Train | m.Score):
            self._ordered_blobs, graphs = order.blobs(), order.kit.lasting
            others = (each for each in self._recent_graphs if each != graphs)
            self._recent_graphs = [graphs, *others][:KEPT_MODELS]
        self.chores.append(order)

    def _repeat_reply(self, turn: m.Turn) -> None:
        if turn == self._turn and self.reply is not None:
            self.send.append(self.reply)

    def _rest(self) -> None:
        self._turn = self.reply = self._part = None
        self.chores.append(Rest())

    def _note_release(self, done: Serving, now: float) -> None:
        self._installing.pop(done.job, None)
        serving, trouble = dict(self.hello.serving), dict(self.hello.trouble)
        trouble.pop(done.job, None)
        refused = {job: each for job, each in self.hello.refused.items() if job != done.job}
        if done.trouble is not None:
            trouble[done.job], refused[done.job] = done.trouble, done.release or 0
        elif done.release is None:
            serving.pop(done.job, None)
        else:
            serving[done.job] = done.release
        self._change_hello(now, serving=serving, trouble=trouble, refused=refused)
        if done.job in self._passed_over:
            self._passed_over.remove(done.job)
            self._say_hello(now)  # one without news of trouble brings that order again at once

    def _change_hello(self, now: float, **changes: object) -> None:
        if (hello := self.hello.model_copy(update=changes)) != self.hello:
            self.hello = hello
            self._say_hello(now)

    def _say_hello(self, now: float) -> None:
        self._beat_at = now
        self.send.append(self.hello)
