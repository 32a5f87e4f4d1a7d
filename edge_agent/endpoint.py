"""The agent without a network, a clock or threads: its rules, joined to its courier.

`service` drives it over MQTT, and a simulation drives it in memory.
"""

import math
from collections.abc import Callable, Mapping

from edge_agent.home.database import Store
from edge_agent.rules import Chore, DeviceRules, Done, Serving
from firmware_profiles.profile import Profile
from nightfleet_core.protocol import messages as m
from nightfleet_core.protocol.courier import Courier
from nightfleet_core.protocol.wire import OtherVersion
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.terms import Holdings
from nightfleet_core.version import VERSION

_COORDINATOR = "the coordinator"

# These need none of the rules.
ByDay = m.SummaryWanted | m.Muster | m.PadSummary | m.Summarised | m.Diagnose


class AgentEndpoint:
    """The agent's end of the protocol: packets go in, and packets and chores come out."""

    def __init__(
        self,
        store: Store,
        blobs: Blobs,
        profile: Profile,
        holdings: dict[str, Holdings],
        by_day: Callable[[ByDay], None] = lambda message: None,
        trouble: Mapping[str, str] = {},
        start: str = "",
        home: str = "",
        hindrance: Callable[[m.Order], str | None] = lambda order: None,
    ) -> None:
        """`trouble` says, by job, why a stored release does not open. `start` names this run."""
        self.other_version = ""  # which side to upgrade, while the two cannot talk
        self._store = store
        self._courier = Courier(blobs, admits=self._admits, on_other_version=self._cannot_read)
        self._hindrance = hindrance
        self._now = 0.0
        self._by_day = by_day
        # A release that has lost a file is not claimed, so the coordinator sends it again.
        serving = {
            job: order.release
            for job, order in store.serving().items()
            if job not in trouble and all(blobs.is_sound(blob) for blob in order.blobs())
        }
        self.rules = DeviceRules(
            m.Hello(
                version=VERSION,
                profile=profile.model_dump(),
                holdings=holdings,
                serving=serving,
                trouble={job: why[: m.MAX_REASON_LENGTH] for job, why in trouble.items()},
                start=start,
                home=home if home.isprintable() and len(home) <= m.MAX_REASON_LENGTH else "",
            )
        )

    def receive(self, packet: bytes, now: float) -> None:
        self._now = now
        for message in self._courier.receive(_COORDINATOR, packet, now):
            if isinstance(message, ByDay):
                self._by_day(message)
            else:
                self.rules.receive(message, now)

    def step(self, now: float, room: float = math.inf) -> tuple[list[bytes], list[Chore]]:
        """Let time pass, and return the packets to send and the chores to do."""
        for _, message in self._courier.tick(now):
            self.rules.receive(message, now)
        self.rules.tick(now)
        for message in self.rules.send:
            self._courier.send(_COORDINATOR, message)
        chores = self.rules.chores
        self.rules.send, self.rules.chores = [], []
        return [packet for _, packet in self._courier.take_packets(room)], chores

    @property
    def owes_chunks(self) -> bool:
        return self._courier.fetching > 0

    def may_tidy_after(self, done: Done) -> bool:
        """A device that only serves must tidy too, or its releases would pile up."""
        return isinstance(done, m.Upload | m.Scored | Serving)

    def needed_blobs(self) -> list[Blob]:
        serving = self._store.serving()
        orders = [*serving.values(), *filter(None, map(self._store.previous, serving))]
        served = [blob for order in orders for blob in order.blobs()]
        return [*served, *self.rules.needed_blobs(), *self._courier.awaited()]

    def _admits(self, peer: str, message: m.Message) -> bool:
        """No file is fetched for an order that is old, or that the device is not fit for."""
        self.other_version = ""
        if not isinstance(message, m.Order):
            return True
        if not self.rules.is_new(message.turn):
            self.rules.receive(message, self._now)
        elif reason := self._hindrance(message):
            self.rules.decline(message.turn, reason, self._now)
        else:
            return True
        return False

    def _cannot_read(self, peer: str, cause: OtherVersion) -> None:
        older = "this device's agent" if cause.is_newer else "the coordinator"
        self.other_version = f"The two sides' versions are too far apart. Upgrade {older}."
        if cause.turn is not None:
            self.rules.decline(cause.turn, self.other_version, self._now)
