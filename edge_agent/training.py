"""Steps through a night's orders, pausing at each exchange. It runs in the night's own process."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from edge_agent.trainer import Superseded, Trainer, Workplace
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES, from_payload, to_payload
from nightfleet_core.values import Array

log = logging.getLogger(__name__)

Outcome = m.Reply | m.Part | None


class Trains(Protocol):
    def do(self, chore: m.Order | m.Sum) -> Outcome:
        """Go on until the order needs its next sum, or is carried out."""

    def rest(self) -> None:
        """The night is over: free its memory."""


@dataclass
class _Running:
    turn: m.Turn
    steps: Exchanging[m.Reply]
    index: int = -1
    part: Array | None = None


class Training:
    def __init__(self, place: Workplace, is_wanted: Callable[[m.Turn], bool]) -> None:
        self._is_wanted = is_wanted
        self._trainer = Trainer(place, is_wanted)
        self._running: _Running | None = None

    def do(self, chore: m.Order | m.Sum) -> Outcome:
        if isinstance(chore, m.Sum):
            running = self._running
            if running and (running.turn, running.index) == (chore.turn, chore.index):
                return self._advance(running, chore)
        elif self._is_wanted(chore.turn):
            self._running = _Running(chore.turn, self._trainer.carry_out(chore))
            return self._advance(self._running, None)
        return None

    def rest(self) -> None:
        self._running = None
        self._trainer.rest()

    def _advance(self, running: _Running, answer: m.Sum | None) -> Outcome:
        try:
            if answer is None or running.part is None:
                part = next(running.steps)
            else:
                part = running.steps.send(_peers_share(answer, running.part))
            if part.nbytes > MAX_PAYLOAD_BYTES:
                raise Refusal(
                    f"A summary has {part.nbytes} bytes, and the limit is {MAX_PAYLOAD_BYTES}. "
                    "Give the job a smaller batch."
                )
        except StopIteration as finished:
            reply: m.Reply = finished.value
            return reply
        except Superseded:
            return None
        except Exception as error:
            return m.Declined(turn=running.turn, reason=reason_for(error))
        running.index, running.part = running.index + 1, part
        return m.Part(turn=running.turn, index=running.index, payload=to_payload(part))


def reason_for(error: Exception) -> str:
    """What the coordinator is told. An error's own text may quote a record, so it stays here."""
    if isinstance(error, Refusal):
        log.warning("%s", error)
        return str(error)[: m.MAX_REASON_LENGTH]
    log.error("A chore failed", exc_info=error)
    if isinstance(error, MemoryError):
        return "It ran out of memory. Raise least_ratio in its profile, or free some."
    cause = getattr(error, "strerror", None) or getattr(error, "sqlite_errorname", None)
    return f"It met an error ({cause or type(error).__name__}), which the device's log shows."


def _peers_share(answer: m.Sum, own: Array) -> Array:
    total = from_payload(answer.payload)
    if total is None or total.size != own.size:
        raise Refusal("An exchange gave a sum that is not finite, or of the wrong size.")
    peers: Array = total.reshape(own.shape) - own
    return peers
