"""This device's two parts in the exchanges by day: asking its peers, and answering them."""

import logging
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from edge_agent.releases import Installed
from edge_agent.serving import Shelf
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.messages import Message, Summarised, SummaryWanted
from nightfleet_core.protocol.pace import FORECAST_WAIT_SECONDS
from nightfleet_core.protocol.wire import from_payload, to_payload
from nightfleet_core.task import PeerSum

log = logging.getLogger(__name__)

MAX_WAITING_SUMMARIES = 64
_WAIT_SECONDS = FORECAST_WAIT_SECONDS + 1  # the coordinator's wait, and the way there and back


class Peers:
    def __init__(
        self, shelf: Shelf, send: Callable[[Message], None], is_connected: Callable[[], bool]
    ) -> None:
        self._shelf = shelf
        self._send = send
        self._is_connected = is_connected
        self._asking: dict[int, SimpleQueue[Summarised]] = {}
        # A thread of its own, so that a peer's forecast never waits for this device's training.
        self._answering = ThreadPoolExecutor(max_workers=1)
        self._room = threading.Semaphore(MAX_WAITING_SUMMARIES)

    def ask(self, installed: Installed, key: str) -> PeerSum:
        if not self._is_connected():
            return PeerSum(None, 0, "this device has no connection")
        request = secrets.randbits(48)
        answers = self._asking[request] = SimpleQueue()
        job, release = installed.brief.job, installed.served.release
        self._send(SummaryWanted(request=request, job=job, release=release, key=key))
        try:
            answer = answers.get(timeout=_WAIT_SECONDS)
        except Empty:
            return PeerSum(None, 0, "the coordinator did not answer in time")
        finally:
            del self._asking[request]
        if (total := from_payload(answer.payload)) is None:
            return PeerSum(None, 0, "no peer gave a summary for this moment")
        return PeerSum(total, answer.devices)

    def receive(self, message: SummaryWanted | Summarised) -> None:
        if isinstance(message, SummaryWanted):
            if self._room.acquire(blocking=False):
                self._answering.submit(self._answer, message)
        elif (answers := self._asking.get(message.request)) is not None:
            answers.put(message)

    def _answer(self, wanted: SummaryWanted) -> None:
        answer = Summarised(request=wanted.request, devices=0)
        try:
            if (summary := self._shelf.summary(wanted)) is not None:
                answer = Summarised(request=wanted.request, devices=1, payload=to_payload(summary))
        except Refusal as refusal:
            log.warning("%s", refusal)
        except Exception:
            log.exception("Could not summarise for a peer")
        self._room.release()
        self._send(answer)
