"""Does the agent's slow work, one chore at a time, apart from the rules that keep it connected."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from edge_agent.releases import Installed, stored_release
from edge_agent.trainer import Superseded, Trainer, Workplace
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES, from_payload, to_payload
from nightfleet_core.values import Array

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rest:
    """The night is over: free its memory."""


@dataclass(frozen=True)
class Serving:
    """What became of a `Serve` or a `Withdraw`."""

    job: str
    release: int | None
    trouble: str | None = None


Chore = m.Order | m.Sum | m.Serve | m.Withdraw | Rest
Done = m.Reply | m.Part | Serving | None


@dataclass
class _Running:
    turn: m.Turn
    steps: Exchanging[m.Reply]
    index: int = -1
    part: Array | None = None


class Worker:
    def __init__(
        self,
        place: Workplace,
        is_wanted: Callable[[m.Turn], bool],
        publish: Callable[[str, Installed | None], None] = lambda job, installed: None,
    ) -> None:
        """`publish` is given each job's model when it starts to be served, and None at its end."""
        self._place = place
        self._is_wanted = is_wanted
        self._publish = publish
        self._trainer = Trainer(place, is_wanted)
        self._running: _Running | None = None

    def do(self, chore: Chore) -> Done:
        match chore:
            case m.Serve() | m.Withdraw():
                return self._change_release(chore)
            case Rest():
                self._running = None
                self._trainer.rest()
            case m.Sum():
                running = self._running
                if running and (running.turn, running.index) == (chore.turn, chore.index):
                    return self._advance(running, chore)
            case _ if self._is_wanted(chore.turn):
                self._running = _Running(chore.turn, self._trainer.carry_out(chore))
                return self._advance(self._running, None)
        return None

    def _advance(self, running: _Running, answer: m.Sum | None) -> Done:
        """Go on until the order needs its next sum, or is carried out."""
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
            return m.Declined(turn=running.turn, reason=_reason_for(error))
        running.index, running.part = running.index + 1, part
        return m.Part(turn=running.turn, index=running.index, payload=to_payload(part))

    def _change_release(self, order: m.Serve | m.Withdraw) -> Serving:
        store = self._place.store
        try:
            if isinstance(order, m.Withdraw):
                store.withdraw(order.job)
                self._publish(order.job, None)
                return Serving(order.job, None)
            installed = stored_release(order, self._place.blobs, store)
            installed.served.check()
            store.serve(order, installed.served.private)
            self._publish(order.job, installed)
        except Exception as error:
            return Serving(order.job, None, _reason_for(error))
        return Serving(order.job, order.release)


def _peers_share(answer: m.Sum, own: Array) -> Array:
    total = from_payload(answer.payload)
    if total is None or total.size != own.size:
        raise Refusal("An exchange gave a sum that is not finite, or of the wrong size.")
    peers: Array = total.reshape(own.shape) - own
    return peers


def _reason_for(error: Exception) -> str:
    """What the coordinator is told. An error's own text may quote a record, so it stays here."""
    if isinstance(error, Refusal):
        log.warning("%s", error)
        return str(error)[: m.MAX_REASON_LENGTH]
    log.error("A chore failed", exc_info=error)
    cause = error.strerror if isinstance(error, OSError) else None
    return f"It met an error ({cause or type(error).__name__}), which the device's log shows."
