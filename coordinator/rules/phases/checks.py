"""What an update must be, to be counted."""

import math
from collections.abc import Mapping
from functools import lru_cache
from statistics import median_low
from typing import NamedTuple

from coordinator.records import Device, Night
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.update import Update, find_flaw_in_update
from nightfleet_core.models.weights import unpack
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.values import Arrays

MAX_MOVE = 20  # times the round's median
MAX_CLAIM = 100  # times the round's median, unless the device is known to hold that much
EXAMPLES_PER_RECORD = 10
FEWEST_TO_COMPARE = 3


class Usual(NamedTuple):
    """The medians of some updates."""

    claim: float
    move: float


class UpdateChecks:
    """The checks of one round's updates: each alone on arrival, and all together at the end."""

    def __init__(self, night: Night, blobs: Blobs) -> None:
        self._night = night
        self._blobs = blobs
        self._moves: dict[str, float] = {}
        self._load = lru_cache(maxsize=2)(lambda model: unpack(blobs.get(model)))

    def read(self, device: str, reply: Trained) -> Update | str:
        """The update, or why it does not count."""
        night = self._night
        assert night.layout is not None
        if night.is_apart:  # it sends nothing, and nothing is read
            return Update({}, {})
        if is_secure := night.job.is_secure:
            sent: dict[Blob, Arrays] = {night.weights_of(device): {}}  # so no weight may show
        else:
            models = night.weights_of(device), *night.lineup.choices
            sent = {model: self._load(model) for model in models}
        data = self._blobs.get(reply.update)
        try:
            if reply.change_from is None:
                update = Update.unpack(data)
            elif reply.change_from in sent and not is_secure:
                update = Update.expand(data, sent[reply.change_from], night.layout)
            else:
                return "sent a change from other weights than it was given"
        except Refusal as refusal:
            return str(refusal)
        if is_secure and reply.keys is None:
            return "sent no keys for the secure sum"
        before, ratio = sent[night.weights_of(device)], night.ratios.get(device, 0.0)
        if flaw := find_flaw_in_update(update, before, night.layout, ratio):
            return flaw
        start = sent[update.nearest(sent, night.layout)]
        self._moves[device] = reply.reach if is_secure else update.move_from(start, night.layout)
        return update

    def usual(self, replies: Mapping[str, Trained]) -> Usual:
        moves = sorted(self._moves[device] for device in replies)
        return Usual(median_low(each.examples for each in replies.values()), moves[len(moves) // 2])

    def outliers(
        self, replies: Mapping[str, Trained], fleet: Mapping[str, Device]
    ) -> dict[str, str]:
        # A device that has trained at home has come further than one round takes it.
        replies = {k: v for k, v in replies.items() if k not in self._night.lineup.home}
        if len(replies) < FEWEST_TO_COMPARE or self._night.is_apart:
            return {}
        usual = self.usual(replies)
        found = {name: self.oddity(fleet[name], reply, usual) for name, reply in replies.items()}
        return {name: oddity for name, oddity in found.items() if oddity}

    def oddity(self, device: Device, reply: Trained, usual: Usual) -> str | None:
        claim, move = reply.examples / usual.claim, self._moves[device.name]
        if claim > MAX_CLAIM and reply.examples > self._most_examples(device):
            return f"claimed {reply.examples:,} examples, more than it holds"
        # More examples mean more steps, which go further.
        if move > MAX_MOVE * usual.move * self._allowance(max(1, claim)) > 0:
            return f"its update was {move / usual.move:,.0f} times the usual size"
        return None

    def _allowance(self, claim: float) -> float:
        """The largest of a change's numbers grows with its steps, and their mean with the root."""
        return min(claim, 256) if self._night.job.is_secure else math.sqrt(min(claim, 16))

    def _most_examples(self, device: Device) -> float:
        held = device.hello.holdings.get(self._night.job.task) if device.hello else None
        # Neither a simulated device nor one with few residents tells what it holds.
        return EXAMPLES_PER_RECORD * sum(held.counts.values()) if held and held.counts else 10**9
