"""Steps through a night's orders, pausing at each exchange. It runs in the night's own process."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from edge_agent.training.exchanging import Bond, Payloads, payloads_of
from edge_agent.training.trainer import Superseded, Trainer, Workplace
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import messages as m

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
    payloads: Payloads
    index: int = -1


class Training:
    def __init__(self, place: Workplace, is_wanted: Callable[[m.Turn], bool]) -> None:
        self._is_wanted = is_wanted
        self._store = place.store
        self._trainer = Trainer(place, is_wanted)
        self._running: _Running | None = None

    def do(self, chore: m.Order | m.Sum) -> Outcome:
        if isinstance(chore, m.Sum):
            running = self._running
            if running and (running.turn, running.index) == (chore.turn, chore.index):
                return self._advance(running, chore)
        elif self._is_wanted(chore.turn):
            steps, bond = self._trainer.carry_out(chore), Bond(self._store, chore)
            self._running = _Running(chore.turn, payloads_of(steps, self._trainer.plan, bond))
            return self._advance(self._running, None)
        return None

    def rest(self) -> None:
        self._running = None
        self._trainer.rest()

    def _advance(self, running: _Running, answer: m.Sum | None) -> Outcome:
        try:
            payload = next(running.payloads) if answer is None else running.payloads.send(answer)
        except StopIteration as finished:
            reply: m.Reply = finished.value
            return reply
        except Superseded:
            return None
        except Exception as error:
            return m.Declined(turn=running.turn, reason=reason_for(error))
        running.index += 1
        return m.Part(turn=running.turn, index=running.index, payload=payload)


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
