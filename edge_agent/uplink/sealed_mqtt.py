"""The agent's end of the way to its coordinator: TLS to the broker, and a seal on each packet."""

import logging
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from edge_agent.home.folder import IDENTITY_FILE, Home
from edge_agent.uplink.https import TurnedAway
from edge_agent.uplink.removals import compare_lists
from edge_agent.uplink.renewal import renew
from nightfleet_core.dialling import Proxy
from nightfleet_core.errors import Refusal
from nightfleet_core.mqtt import Connection
from nightfleet_core.protocol.addresses import BrokerAddress, topic
from nightfleet_core.protocol.messages import Removals
from nightfleet_core.protocol.pace import Allowance, Reminder
from nightfleet_core.trust import keys
from nightfleet_core.trust.seal import Broken, Channel

log = logging.getLogger(__name__)

RENEWAL_SECONDS = 86_400.0
OUTAGE_SECONDS = 5.0  # after which the certificate is suspected
DOUBT_SECONDS = 300.0  # between two questions that a wrong signature sets off
MAX_PROBLEMS = 8

_UNCONFIRMED = (
    "The coordinator was restored from a backup, and has not let this device back in yet. If that "
    "lasts, run there: nightfleet coordinator confirm"
)


class SealedMqtt:
    """The agent's connection to the fleet's broker, which also keeps its certificate renewed."""

    def __init__(
        self, home: Home, *, on_packet: Callable[[bytes], None], on_ready: Callable[[], None]
    ) -> None:
        """`on_packet` and `on_ready` run on another thread, so they must only fill a queue."""
        self._home = home
        self._on_packet, self._on_ready = on_packet, on_ready
        self._way_stamp, self._way = self._stamp_of_way(), self._read_way()
        self._channel, self._connection = self._dial()
        self._has_new_keys = False  # on disk, and not yet in the channel
        self._turned_away = ""
        self._complaints = Allowance(rate=0.2, burst_seconds=50)
        self._routine = Reminder(
            time.monotonic() + random.uniform(600, 3600), *[RENEWAL_SECONDS] * 2
        )
        self._outage: Reminder | None = None
        self._problems: set[str] = set()  # that this outage has had
        self._doubts = Allowance(rate=1 / DOUBT_SECONDS, burst_seconds=2 * DOUBT_SECONDS)
        self._doubted_at: float | None = None  # when to ask whether the coordinator's key is new
        self._errand: threading.Thread | None = None  # over HTTPS, and one at a time
        self._announced: Removals | None = None
        self._carried: str | None = None  # the digest of the list, once it has been compared
        self._comparing = Reminder(0, 0, 0)
        self._has_met_new_start = False

    def __enter__(self) -> "SealedMqtt":
        self._connection.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.__exit__()

    @property
    def is_up(self) -> bool:
        return self._connection.is_up and not self._is_unconfirmed

    @property
    def problem(self) -> str:
        return self._turned_away or self._connection.problem or _UNCONFIRMED * self._is_unconfirmed

    @property
    def room(self) -> int:
        return self._connection.room

    def send(self, packet: bytes) -> None:
        """From any thread."""
        self._connection.publish(self._channel.sends_on, self._channel.seal(packet))

    def tick(self, removals: Removals | None) -> None:
        """`removals` is what the coordinator last said of its list."""
        now = time.monotonic()
        # A coordinator that has started may be a restored one, which needs this device's word.
        if is_new_start := self._has_met_new_start:
            self._has_met_new_start = False
        if removals is None:
            self._announced = None
        elif self._announced is None or removals.digest != self._announced.digest or is_new_start:
            self._announced, self._carried, spread = removals, None, removals.spread_seconds
            longest = max(1800 if removals.digest else 60, 4 * spread)
            self._comparing = Reminder(now + random.uniform(0, spread), 5 + spread, longest)
        if self._has_new_way() or self._has_new_keys:
            self._redial()
        problem = self._connection.problem
        if self._connection.is_up:
            self._outage, self._problems = None, set()
        # A new problem starts the wait afresh: after a long outage it may be a new authority.
        elif self._outage is None or (
            problem not in self._problems and len(self._problems) < MAX_PROBLEMS
        ):
            self._problems.add(problem)
            self._outage = Reminder(now + OUTAGE_SECONDS * random.uniform(1, 2), 15, longest=1800)
        if self._errand is not None and self._errand.is_alive():
            return
        is_behind = self._announced is not None and self._announced.digest != self._carried
        is_in_doubt = self._doubted_at is not None and now >= self._doubted_at
        if (self._outage or self._routine).is_due(now) or (is_in_doubt and self._doubts.take(now)):
            self._doubted_at = None
            self._start(self._renew)
        elif is_behind and self._connection.is_up and self._comparing.is_due(now):
            self._start(self._compare)

    @property
    def _is_unconfirmed(self) -> bool:
        return self._announced is not None and not self._announced.digest

    def _stamp_of_way(self) -> list[int]:
        files = self._home.folder / IDENTITY_FILE, self._home.credentials.proxy_file
        return [file.stat().st_mtime_ns if file.exists() else 0 for file in files]

    def _read_way(self) -> tuple[BrokerAddress, Proxy | None]:
        return self._home.reread().identity.broker, self._home.credentials.proxy()

    def _has_new_way(self) -> bool:
        """A renewal or a command may have named another broker or proxy."""
        before = self._way
        if (stamp := self._stamp_of_way()) != self._way_stamp:
            self._way_stamp = stamp
            with suppress(Refusal):  # someone is editing the file
                self._way = self._read_way()
        return self._way != before

    def _dial(self) -> tuple[Channel, Connection]:
        home, key = self._home, keys.load_key(self._home.credentials.key)
        address = keys.address_of(key.public_key())
        channel = Channel(
            key,
            keys.key_in(keys.load_certificate(home.coordinator_certificate)),
            sends_on=topic(home.identity.fleet, address, "up"),
            receives_on=topic(home.identity.fleet, address, "down"),
        )
        return channel, Connection(
            self._way[0],
            home.credentials,
            address,
            channel.receives_on,
            on_packet=self._receive,
            on_ready=self._on_ready,
            advice="Serving goes on. `nightfleet agent doctor` finds the cause.",
        )

    def _redial(self) -> None:
        """A TLS context cannot forget an authority, so the whole connection is made anew."""
        dialled = self._dial()
        self._connection.__exit__()
        self._channel, self._connection = dialled
        self._has_new_keys, self._outage, self._doubted_at = False, None, None
        self._connection.__enter__()

    def _start(self, errand: Callable[[], None]) -> None:
        self._errand = threading.Thread(target=errand, daemon=True)
        self._errand.start()

    def _compare(self) -> None:
        with suppress(OSError, ValueError, Refusal, TurnedAway):  # it is tried again
            self._carried = compare_lists(self._home)

    def _renew(self) -> None:
        with suppress(OSError, ValueError, Refusal):  # the connection's problem says as much
            trusted = self._home.credentials.authority.read_bytes()
            try:
                if renew(self._home, is_connected=self._connection.is_up):
                    self._connection.reload_certificate()
                    self._has_new_keys = self._home.credentials.authority.read_bytes() != trusted
                self._turned_away = ""
            except TurnedAway as cause:
                words = f"The coordinator turns this device away: {cause}."
                if words != self._turned_away:
                    log.warning("%s Serving goes on.", words)
                self._turned_away = words
            # Also when turned away: it may hold a removal that a restore forgot, even its own.
            self._compare()

    def _receive(self, _: str, sealed: bytes) -> None:
        try:
            opened = self._channel.open(sealed)
        except Broken as cause:
            # At an operator's own broker, this is the only sign that the key was replaced.
            if self._doubted_at is None:
                spread = self._announced.spread_seconds if self._announced else 0
                self._doubted_at = time.monotonic() + random.uniform(0, spread)
            if self._complaints.take(time.monotonic()):
                log.warning("Refused a packet in the coordinator's name: %s.", cause)
            return
        if opened.answer is not None:
            self._connection.publish(self._channel.sends_on, opened.answer)
        if opened.is_new_start:
            self._has_met_new_start = True
            self._on_ready()
        if opened.packet:
            self._on_packet(opened.packet)
