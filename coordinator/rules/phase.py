"""One open phase of a night: whom it asks, how long it waits, and which replies it takes."""

from collections.abc import Collection
from functools import partial
from typing import TypeVar

from coordinator.records import Night
from coordinator.rules import orders, sampling
from coordinator.rules.checks import UpdateChecks, largest_update
from coordinator.rules.effects import Effects
from coordinator.rules.exchange import Exchange
from coordinator.rules.padded_exchange import PaddedExchange
from coordinator.rules.poll import Poll, quorum_of
from coordinator.rules.presence import Presence
from coordinator.rules.secure_round import Ask
from nightfleet_core.plugins import find_method
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blobs

SURVEY_SECONDS = 90.0

_EXPECTED: dict[str, type[m.Message]] = {
    "survey": m.Offered,
    "training": m.Trained,
    "scoring": m.Scored,
    "trial": m.Tried,
}
Expected = TypeVar("Expected", bound=m.Message)


def quorum_for(night: Night) -> int:
    job = night.job
    if night.state == "trial":
        return 1
    is_sampled = night.state == "training" and job.sample is not None
    return quorum_of(
        min(night.eligible, job.sample or 0) if is_sampled else night.eligible, job.quorum
    )


class Phase:
    def __init__(
        self,
        night: Night,
        presence: Presence,
        blobs: Blobs,
        effects: Effects,
        now: float,
        grace: float,
        *,
        step: Ask | None = None,
        barred: Collection[str] = (),
    ) -> None:
        """For `grace` seconds, even devices that seem to be gone are waited for.

        With the `step` of a secure sum, it asks that instead of what the night's state says.
        """
        job, is_round = night.job, night.state == "training" and step is None
        runs_model = is_round or (night.state == "scoring" and step is None)
        exchanges = find_method(job.method).exchanges and runs_model and not night.is_apart
        self.checks = UpdateChecks(night, blobs)
        self.has_crash = False
        self._night = night
        self._effects = effects
        if step is None:
            asked = night.testers if night.state == "trial" else night.devices
            # A spare would take part in every exchange, so none could be left behind.
            drawn = (
                sampling.sample(night, presence, now, with_spares=not exchanges)
                if is_round
                else asked
            )
            known = (presence.devices[name] for name in drawn if name in presence.devices)
            sent = {
                each.name: orders.order_for(night, each)
                for each in known
                if each.name not in barred
            }
            step = Ask(sent, _EXPECTED[night.state])
        self.asked, self.expected = list(step.orders), step.expected
        self.poll = Poll(
            step.orders,
            presence,
            effects,
            now,
            deadline=_deadline(night, now, presence.stretch),
            grace=grace,
            enough=job.sample if is_round else None,
            late=() if exchanges or not is_round else night.late,
        )
        self.exchange: Exchange | None = None
        if exchanges:
            secure = partial(PaddedExchange, crowd_of=night.crowd_of)
            self.exchange = (secure if job.is_secure else Exchange)(
                night.turn,
                self.asked,
                presence,
                effects,
                quorum=quorum_for(night),
                wait=job.exchange_wait_seconds,
                not_before=now + grace,
            )

    def admits(self, device: str, reply: m.Upload) -> bool:
        """Whether an update is worth fetching."""
        if not isinstance(reply, self.expected) or not self._awaits(device, reply):
            return False
        if reply.update.size > largest_update(self._night):
            self.leave_out(device, f"sent {reply.update.size:,} bytes, far more than the model has")
            return False
        return True

    def receive(self, device: str, message: m.Reply | m.Part, now: float) -> bool:
        """Whether the message settles that device's part in the phase."""
        if isinstance(message, m.Part):
            if self.exchange is not None and message.turn == self._night.turn:
                self.exchange.receive(device, message, now)
            return False
        if not self._awaits(device, message):
            return False
        self.has_crash |= isinstance(message, m.Declined) and message.crashed
        if flaw := self._flaw_in(device, message):
            self.leave_out(device, flaw)
            return True
        self.poll.accept(device, message, now)
        if self.exchange is not None:
            self.exchange.leave(device)
        return True

    def leave_out(self, device: str, reason: str) -> None:
        self.poll.excuse(device, reason)
        if self.exchange is not None:
            self.exchange.leave(device)

    def tick(self, now: float, quorum: int) -> bool:
        """Whether the phase is over."""
        if self.exchange is not None:
            self.exchange.tick(now)
            for device, reason in self.exchange.dropped.items():
                self.poll.excuse(device, reason)
        if self.poll.is_over(now, quorum):
            return True
        self.poll.tick(now)
        return False

    def close(self, now: float) -> dict[str, str]:
        """Tell those who still work to stop, and return who was absent and why."""
        excused = m.Excused(turn=self._night.turn)
        self._effects.send.extend((device, excused) for device in self.poll.awaited)
        return self.poll.close(now)

    def replies(self, kind: type[Expected]) -> dict[str, Expected]:
        replies = sorted(self.poll.replies.items())
        return {device: reply for device, reply in replies if isinstance(reply, kind)}

    def _awaits(self, device: str, reply: m.Reply) -> bool:
        is_open = device in self.poll.awaited and not self.poll.has_enough
        return is_open and reply.turn == self._night.turn

    def _flaw_in(self, device: str, reply: m.Reply) -> str | None:
        if isinstance(reply, m.Declined):
            return reply.reason or "declined"
        if not isinstance(reply, self.expected):
            return "answered with the wrong kind of message"
        if isinstance(reply, m.Scored):
            return _flaw_in_scores(self._night, device, reply)
        return self.checks.flaw_in(device, reply) if isinstance(reply, m.Trained) else None


def _flaw_in_scores(night: Night, device: str, reply: m.Scored) -> str | None:
    if not night.job.is_secure:
        return None if reply.excess_loss.is_possible else "sent scores that no records can have"
    if night.all_judge or device in night.lineup.home:
        return None if reply.verdict else "sent no verdict"
    return None if reply.keys else "sent no keys for the secure sum"


def _deadline(night: Night, now: float, stretch: float) -> float:
    deadline = night.job.deadline_seconds
    if night.state == "survey":
        return min(deadline, SURVEY_SECONDS * stretch)
    if night.state == "training" and night.dawn is not None:
        return min(deadline, night.dawn - now)
    return deadline
