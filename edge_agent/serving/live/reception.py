"""Puts what comes from the site's broker on the disk, and only then acknowledges it.

It reads no message, so it keeps up with a burst that would take the importer minutes.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from itertools import islice

from paho.mqtt.client import topic_matches_sub

from edge_agent.home.queues import SPOOL_BYTES, Spool
from edge_agent.serving.live.site import DROPPED_TOPIC, WAIT_SECONDS, Message
from edge_agent.serving.live.sources import TopicSource
from edge_agent.serving.live.workers import Problems, Worker
from nightfleet_core.task import MAX_FILE_BYTES

MAX_WAITING_BYTES = 8 * 2**20  # in memory
_BYTES_BESIDE = 600  # what Python spends on a message beside its payload
_UNROUTED = ""  # the line of those that came while settings.toml was wrong

# A broker that dropped some of ours also had a full queue for us, and that has 100 at the least.
_FULL_QUEUE, _TELLING_SECONDS = 100, 30.0
_CAUTION_SECONDS = 86_400.0


class Reception(Worker):
    """Spools each message for the sources whose topics it fits, and wakes those."""

    longest_retry = 2.0

    def __init__(self, spool: Spool, problems: Problems, hang_up: Callable[[], None]) -> None:
        super().__init__("Storing messages", problems)
        self._spool, self._hang_up = spool, hang_up
        self._sources: Mapping[str, TopicSource] = {}
        self._are_all_known = self._must_reroute = False
        self._waiting: deque[Message] = deque()
        self._size, self._has_overflowed = 0, False
        self._room = threading.Condition()

    def route_to(self, sources: Mapping[str, TopicSource], *, are_all_known: bool) -> None:
        self._sources = sources
        self._are_all_known = self._must_reroute = are_all_known
        self.wake()

    def take(self, message: Message) -> None:
        """While there is no room, it holds the connection up and so slows the broker down."""
        with self._room:
            self._has_overflowed = self._has_overflowed or not self._room.wait_for(
                lambda: self._size < MAX_WAITING_BYTES, WAIT_SECONDS
            )
            if not self._has_overflowed:
                self._waiting.append(message)
                self._size += len(message.payload) + _BYTES_BESIDE
            elif message.payload and not message.qos:
                words = "Lost, as they had QoS 0 and the disk took none: {}. Publish with QoS 1."
                self.problems.count("Messages", 1, words.format)
        self.wake()

    def step(self) -> None:
        if self._must_reroute:
            self._reroute()
        while self._waiting:
            with self._room:
                messages = list(islice(self._waiting, 2000))
            self._store([(each.topic, each.payload) for each in messages if each.payload])
            with self._room:
                for _ in messages:
                    self._size -= len(self._waiting.popleft().payload) + _BYTES_BESIDE
                self._room.notify_all()
            for message in messages:
                message.acknowledge()
        if self._has_overflowed:  # those that found no room are still with the broker
            self._hang_up()
            self._has_overflowed = False

    def _store(self, messages: list[tuple[str, bytes]]) -> int:
        """Return how many fit no source."""
        sources, rows, strays = self._sources, [], 0
        lines = {
            topic: [line for line, its in sources.items() if topic_matches_sub(its.topic, topic)]
            for topic in {topic for topic, _ in messages}
        }
        for topic, payload in messages:
            strays += not lines[topic]
            # One byte past the limit is enough for its source to refuse it.
            kept = payload[: MAX_FILE_BYTES + 1]
            fitting = lines[topic] or [_UNROUTED] * (not self._are_all_known)
            rows += [(line, topic, kept) for line in fitting]
        for line, lost in self._spool.add(rows).items() if rows else ():
            subject = f"The queue of {sources[line].topic if line else 'unknown topics'}"
            words = f"Messages lost, as {SPOOL_BYTES >> 20} MiB were waiting already: {{}}."
            self.problems.count(subject, lost, words.format)
        for line in {line for line, _, _ in rows} & sources.keys():
            sources[line].wake()
        return strays

    def _reroute(self) -> None:
        """What waits for a source that is gone goes to those that now take its topic."""
        for line in self._spool.lines().keys() - self._sources.keys():
            while waiting := self._spool.oldest(line, 1000):
                if strays := self._store([(each.about, each.body) for each in waiting]):
                    words = "Deleted, as no source in the settings takes their topics: {}."
                    self.problems.count("Waiting messages", strays, words.format)
                self._spool.done(line, waiting)
        self._must_reroute = False


class Losses:
    """Notices what a broker has lost, which MQTT itself never tells."""

    def __init__(self, spool: Spool, problems: Problems) -> None:
        self._spool, self._problems = spool, problems
        self._received = 0
        self._tallies = deque([(0.0, 0)])  # of `_received`, by time
        self._dropped: int | None = None
        self._rises: list[tuple[float, int]] = []
        self._is_resumed: bool | None = None
        self._forgot_us: tuple[float, str] | None = None

    @property
    def cautions(self) -> list[str]:
        at, words = self._forgot_us or (0, "")
        return [words] if words and time.monotonic() < at + _CAUTION_SECONDS else []

    def connected(self, is_resumed: bool) -> None:
        self._is_resumed = is_resumed

    def hear(self, message: Message) -> None:
        if message.topic != DROPPED_TOPIC:
            self._received += 1
        elif message.payload.isdigit() and len(message.payload) < 20:
            self._dropped = int(message.payload)

    def look(self, broker: str) -> None:
        now = time.monotonic()
        is_resumed, self._is_resumed = self._is_resumed, None
        if is_resumed is False and self._spool.recall("session") == broker:
            self._forgot_us = (
                now,
                (
                    f"The site's broker had lost this agent's session by {time.ctime()}, as in a "
                    "restart, and with it any message that was waiting. For Mosquitto, set "
                    "`persistence true`."
                ),
            )
        if is_resumed is not None:
            self._spool.remember("session", broker)
        if (dropped := self._dropped) is not None:
            self._dropped, before = None, self._spool.recall(f"dropped at {broker}")
            if isinstance(before, int) and dropped > before:
                self._rises.append((now, dropped - before))
            self._spool.remember(f"dropped at {broker}", dropped)
        self._tell_of_drops(now)

    def _tell_of_drops(self, now: float) -> None:
        """The broker's count is over all its clients, so it counts only beside a burst of ours."""
        while self._tallies[0][0] < now - _TELLING_SECONDS and len(self._tallies) > 1:
            self._tallies.popleft()
        self._rises = [each for each in self._rises if each[0] > now - _TELLING_SECONDS]
        if self._rises and self._received - self._tallies[0][1] >= _FULL_QUEUE:
            words = (
                "Messages that it dropped from a full queue, for this agent or for another client: "
                "{}. Import those records as a file. For Mosquitto, raise `max_queued_messages`."
            )
            lost, self._rises = sum(rise for _, rise in self._rises), []
            self._problems.count("The broker's queue", lost, words.format)
        self._tallies.append((now, self._received))
