"""What all phases share: asking devices, waiting for them or for slow work, and trying again."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar, cast

from coordinator.records import Night, Wait
from coordinator.rules.effects import Effects, Work
from coordinator.rules.exchange import Exchange, PaddedExchange
from coordinator.rules.phases.laggards import Laggards
from coordinator.rules.poll import Poll, describe_absences, quorum_of
from coordinator.rules.presence import Presence
from coordinator.rules.releases import Releases
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blob, Blobs

MAX_REDOS = 3  # of one phase, or of one round
WORK_SECONDS = 1800.0

Event = Literal["done", "next round", "cut short", "again", "too few", "rejected"]
Result = TypeVar("Result")
Expected = TypeVar("Expected", bound=m.Message)

# Pauses until the poll is over, or until the work is done, and is then sent the work's result.
Steps = Generator[Poll | Work, Any, Result]


# Looks at a reply of the expected kind as it arrives. It returns why the reply does not count, or
# else whether its file has gone into a sum and is needed no more.
Take = Callable[[str, Any], str | bool]


def just_count(device: str, reply: Any) -> bool:
    return False


class Step(NamedTuple):
    """How a phase ended, and the night as it leaves it."""

    event: Event
    night: Night
    reason: str = ""  # for the operator, if the night ends here


@dataclass(frozen=True)
class Context:
    """What the phases of one night work with."""

    presence: Presence
    releases: Releases
    blobs: Blobs
    effects: Effects
    laggards: Laggards


class Phase(ABC):
    """One phase of a night, or one round, through all of its tries."""

    def __init__(self, night: Night, context: Context) -> None:
        self.night, self.job, self.context = night, night.job, context
        self.now = 0.0
        self.redos = 0
        self.absences: dict[str, str] = {}  # from the last poll, each with its cause
        self.has_crash = False  # in the last poll
        self.exchange: Exchange | None = None
        self.expected: type[m.Message] = m.Message
        self._grace = 0.0
        self.holds_updates = False  # whose files no stored record names
        self.added: set[Blob] = set()  # those of them that are in a sum, and may be removed
        self.unread: set[Blob] = set()  # and those that are in none yet
        self._take: Take = just_count
        self._awaited: Poll | Work | None = None
        self._least_replies: int | None = None
        self._work = "", 0.0  # what is being done, and by when it must be

    @abstractmethod
    def run(self) -> Steps[Step]:
        """One try, from its orders to the event that ends it."""

    @property
    def quorum(self) -> int:
        """How many devices must answer."""
        return quorum_of(self.night.eligible, self.job.quorum)

    @property
    def deadline(self) -> float:
        """For how many seconds from now answers are waited for."""
        return self.job.deadline_seconds

    @property
    def features_seconds(self) -> float:
        """How long a device may compute features. Fetching and training need the other half."""
        has_features = self.night.layout is not None and self.night.layout.features
        return round(max(0.0, self.deadline) / 2, 1) if has_features else 0.0

    def note(self, device: str, reply: m.Reply) -> None:
        """Take from a device's reply what holds whether or not it counts."""
        self.has_crash |= isinstance(reply, m.Declined) and reply.crashed

    # For `run`

    def ask(
        self,
        orders: Mapping[str, m.Order],
        expected: type[Expected],
        *,
        quorum: int | None = None,
        exchanges: bool = False,
        enough: int | None = None,
        late: Collection[str] = (),
        take: Take = just_count,
    ) -> Steps[tuple[dict[str, Expected], Poll]]:
        """Send these orders, and return the replies that count, by name, with their poll."""
        presence, effects, now = self.context.presence, self.context.effects, self.now
        known = {name: order for name, order in orders.items() if name in presence.devices}
        grace, self._grace = self._grace, 0.0
        poll = Poll(
            known,
            presence,
            effects,
            now,
            deadline=self.deadline,
            grace=grace,
            enough=enough,
            late=late,
        )
        self.expected, self._least_replies, self.has_crash = expected, quorum, False
        self._take = take
        self.exchange = self._exchange_among(known, now + grace) if exchanges else None
        yield poll
        effects.send.extend((device, m.Excused(turn=self.night.turn)) for device in poll.awaited)
        self.absences = poll.close(self.now)
        replies = sorted(poll.replies.items())
        return {name: reply for name, reply in replies if isinstance(reply, expected)}, poll

    def aside(self, call: Callable[[], Result], name: str = "Combining") -> Steps[Result]:
        """Have the driver make this call off its main thread. It must not touch the rules."""
        self.context.effects.work.append(work := Work(call))
        self._work = name, self.now + WORK_SECONDS
        result: Result = yield work
        return result

    def redo(self) -> bool:
        """Take another try, if one is left."""
        self.redos += 1
        return self.redos <= MAX_REDOS

    def note_absences(self, absences: Mapping[str, str]) -> None:
        self.night = self.night.with_(absences=self.night.absences | dict(absences))

    def too_few(self, name: str, poll: Poll) -> Step:
        reason = (
            f"{name} had answers from {len(poll.replies)} of {len(poll.asked)} devices "
            f"and needs {self.quorum}. {describe_absences(self.absences)}"
        )
        return Step("too few", self.night, reason)

    # For the night and the fleet

    @property
    def poll(self) -> Poll | None:
        return self._awaited if isinstance(self._awaited, Poll) else None

    def wait(self, now: float) -> Wait | None:
        """How its poll stands, for the operator."""
        if (poll := self.poll) is None:
            return None
        return Wait(
            night=self.night.number,
            awaited=tuple(sorted(poll.awaited)),
            gone=tuple(poll.gone(now)),
            answered=len(poll.replies),
            needed=self._least_replies or self.quorum,
            ends_at=poll.closes_at,
        )

    def open(self, night: Night, now: float, *, is_patient: bool = False) -> Step | None:
        """Start a try. One that `is_patient` waits a while even for devices that seem gone."""
        self.night, self.now, self.holds_updates = night, now, False
        self.added, self.unread = set(), set()
        self._grace = self.context.presence.silent_after * is_patient
        self._steps = self.run()
        return self._go_on(partial(next, self._steps))

    def tick(self, now: float) -> Step | None:
        """Let time pass, and return how the try has ended, if it has."""
        self.now, awaited = now, self._awaited
        if isinstance(awaited, Work) and awaited.outcome.done():
            if error := awaited.outcome.exception():
                return self._go_on(partial(self._steps.throw, error))
            return self._go_on(partial(self._steps.send, awaited.outcome.result()))
        if isinstance(awaited, Work) and now > self._work[1]:
            raise Refusal(f"{self._work[0]} did not end in {WORK_SECONDS / 60:.0f} minutes.")
        if isinstance(awaited, Poll):
            if self.exchange is not None:
                self.exchange.tick(now)
                for device, reason in self.exchange.dropped.items():
                    awaited.excuse(device, reason)
            if awaited.is_over(now, self._least_replies or self.quorum):
                return self._go_on(partial(next, self._steps))
            awaited.tick(now)
        return None

    def admits(self, device: str, upload: m.Upload) -> bool:
        """Whether an update is worth fetching."""
        if not isinstance(upload, self.expected) or not self._awaits(device, upload):
            return False
        # A mask and a method's extras are far smaller than this leaves room for.
        if self.night.untrained and upload.update.size > 8 * self.night.untrained.size + 2**20:
            self.leave_out(
                device, f"sent {upload.update.size:,} bytes, far more than the model has"
            )
            return False
        return True

    def receive(self, device: str, message: m.Reply | m.Part, now: float) -> None:
        if isinstance(message, m.Part):
            if self.poll and self.exchange and message.turn == self.night.turn:
                self.exchange.receive(device, message, now)
            return
        if self.poll is None or not self._awaits(device, message):
            return
        self.now = now
        self.note(device, message)
        if isinstance(message, m.Declined):
            self.leave_out(device, message.reason or "declined")
        elif not isinstance(message, self.expected):
            self.leave_out(device, "answered with the wrong kind of message")
        elif isinstance(taken := self._take(device, message), str):
            self.leave_out(device, taken)
        else:
            (self.added if taken else self.unread).update(message.blobs())
            self.holds_updates = True
            self.poll.accept(device, message, now)
            if self.exchange is not None:
                self.exchange.leave(device)

    def leave_out(self, device: str, reason: str) -> None:
        if self.poll is not None:
            self.poll.excuse(device, reason)
            if self.exchange is not None:
                self.exchange.leave(device)

    def _go_on(self, resume: Callable[[], Poll | Work]) -> Step | None:
        self._awaited = None
        try:
            self._awaited = resume()
        except StopIteration as finished:
            return cast(Step, finished.value)
        return None

    def _awaits(self, device: str, reply: m.Reply) -> bool:
        is_open = self.poll is not None and device in self.poll.awaited and not self.poll.has_enough
        return is_open and reply.turn == self.night.turn

    def _exchange_among(self, members: Collection[str], not_before: float) -> Exchange:
        secure = partial(PaddedExchange, crowd_of=self.night.crowd_of)
        return (secure if self.job.is_secure else Exchange)(
            self.night.turn,
            members,
            self.context.presence,
            self.context.effects,
            quorum=self.quorum,
            wait=self.job.exchange_wait_seconds,
            not_before=not_before,
        )
