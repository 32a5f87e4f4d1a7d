"""This device's two parts in the exchanges by day: asking its peers, and answering them.

In a secure sum it gives one summary for each moment, to one set of devices. So no two sums differ
by a single device, however often anyone asks and whoever drops out.
"""

import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from edge_agent.home.database import Store
from edge_agent.serving.releases import Installed
from edge_agent.serving.shelf import Shelf
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.pace import FORECAST_WAIT_SECONDS
from nightfleet_core.protocol.wire import from_payload, to_payload
from nightfleet_core.sums.fixed_point import within_range
from nightfleet_core.sums.pads import padded, pads_with, public_of
from nightfleet_core.task import PeerSum
from nightfleet_core.values import Array

log = logging.getLogger(__name__)

MAX_WAITING_SUMMARIES = 64
_WAIT_SECONDS = 2 * FORECAST_WAIT_SECONDS + 1  # the coordinator's waits, and the way there and back

Asked = m.SummaryWanted | m.Muster | m.PadSummary


class Peers:
    """Asks the other devices for the sum of their summaries, and gives them this device's."""

    def __init__(
        self,
        shelf: Shelf,
        store: Store,
        send: Callable[[m.Message], None],
        is_connected: Callable[[], bool],
    ) -> None:
        self._shelf, self._store = shelf, store
        self._send = send
        self._is_connected = is_connected
        self._asking: dict[int, SimpleQueue[m.Summarised]] = {}
        self._mustered: dict[int, tuple[m.SummaryWanted, X25519PrivateKey, Array]] = {}
        # A thread of its own, so that a peer's forecast never waits for this device's training.
        self._answering = ThreadPoolExecutor(max_workers=1)
        self._room = threading.Semaphore(MAX_WAITING_SUMMARIES)

    def ask(self, installed: Installed, key: str) -> PeerSum:
        if not self._is_connected():
            return PeerSum(None, 0, "this device has no connection")
        wanted = m.SummaryWanted(
            request=secrets.randbits(48),
            job=installed.brief.job,
            release=installed.served.release,
            key=key,
            is_secure=not installed.brief.shows_updates,
        )
        answers = self._asking[wanted.request] = SimpleQueue()
        self._send(wanted)
        try:
            answer = answers.get(timeout=_WAIT_SECONDS)
        except Empty:
            return PeerSum(None, 0, "the coordinator did not answer in time")
        finally:
            del self._asking[wanted.request]
        if (total := from_payload(answer.payload)) is None:
            who = "too few peers for a secure sum" if wanted.is_secure else "no peer"
            return PeerSum(None, 0, f"{who} gave a summary for this moment")
        if not answer.members or answer.members != self._store.members_at(wanted.job, key):
            return PeerSum(total, answer.devices)
        own = from_payload(self._store.summary_given(wanted) or b"")
        if own is None or own.size != total.size:
            return PeerSum(None, 0, "the peers' summaries do not fit this release")
        return PeerSum(total - own, answer.devices - 1)

    def receive(self, message: Asked | m.Summarised) -> None:
        if not isinstance(message, m.Summarised):
            if self._room.acquire(blocking=False):
                self._answering.submit(self._answer, message)
        elif (answers := self._asking.get(message.request)) is not None:
            answers.put(message)

    def _answer(self, asked: Asked) -> None:
        answer: m.Message | None = None
        try:
            match asked:
                case m.Muster():
                    answer = self._muster(asked.wanted.with_(is_secure=True))
                case m.PadSummary():
                    answer = self._pad(asked)
                case _:
                    answer = self._show(asked.with_(is_secure=False))
        except Refusal as refusal:
            log.warning("%s", refusal)
        except Exception:
            log.exception("Could not summarise for a peer")
        self._room.release()
        if isinstance(asked, m.Muster):
            self._send(answer or m.Mustered(request=asked.wanted.request))
        else:
            self._send(answer or m.Summarised(request=asked.request, devices=0))

    def _show(self, wanted: m.SummaryWanted) -> m.Summarised | None:
        installed = self._shelf.exchanging(wanted)
        if installed is None or (summary := self._shelf.summary(installed, wanted)) is None:
            return None
        return m.Summarised(request=wanted.request, devices=1, payload=to_payload(summary))

    def _muster(self, wanted: m.SummaryWanted) -> m.Mustered | None:
        if (installed := self._shelf.exchanging(wanted)) is None:
            return None
        given = self._store.summary_given(wanted)
        summary = self._shelf.summary(installed, wanted) if given is None else from_payload(given)
        if summary is None:
            return None
        key = X25519PrivateKey.generate()
        self._mustered[wanted.request] = wanted, key, within_range(summary)
        if len(self._mustered) > MAX_WAITING_SUMMARIES:
            del self._mustered[next(iter(self._mustered))]
        return m.Mustered(
            request=wanted.request,
            key=public_of(key),
            crowd=min(installed.task.crowd_in(summary), LEAST_CROWD),
            bound_to=self._store.members_at(wanted.job, wanted.key),
        )

    def _pad(self, order: m.PadSummary) -> m.Summarised | None:
        if (mustered := self._mustered.pop(order.request, None)) is None:
            return None
        wanted, key, fresh = mustered
        if self._store.members_at(wanted.job, wanted.key) not in ("", order.members):
            return None
        pads = pads_with(key, order.keys)
        self._store.give_summary(wanted, order.members, to_payload(fresh))
        if (summary := from_payload(self._store.summary_given(wanted) or b"")) is None:
            return None
        return m.Summarised(request=order.request, devices=1, payload=padded(summary, pads))
