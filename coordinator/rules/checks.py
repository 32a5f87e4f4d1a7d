"""What an update must be, to be counted."""

import math
from collections.abc import Mapping
from statistics import median_low

import numpy as np

from coordinator.records import Device, Night
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.update import Update, find_flaw_in_update
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import prune
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.protocol.messages import Trained
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.values import Arrays

MAX_MOVE = 20  # times the round's median
MAX_CLAIM = 100  # times the round's median, unless the device is known to hold that much
EXAMPLES_PER_RECORD = 10
FEWEST_TO_COMPARE = 3


def largest_update(night: Night) -> int:
    """In bytes. A mask and a method's extras are far smaller than this leaves room for."""
    assert night.untrained is not None
    return 8 * night.untrained.size + 2**20


def _move(update: Update, start: Arrays, layout: Layout) -> float:
    """For each weight, so that pruned and whole updates compare."""
    change = flat(update.weights).astype(np.float64) - flat(prune(start, layout, update.mask))
    return math.sqrt(change @ change / max(1, change.size))


class UpdateChecks:
    """Of one round. Each update is checked alone on arrival, and against the others at the end."""

    def __init__(self, night: Night, blobs: Blobs) -> None:
        self._night = night
        self._blobs = blobs
        self._moves: dict[str, float] = {}

    def flaw_in(self, device: str, reply: Trained) -> str | None:
        night = self._night
        assert night.untrained is not None and night.layout is not None
        before = unpack(self._blobs.get(night.lineup.of(device) or night.untrained))
        data = self._blobs.get(reply.update)
        try:
            update = Update.unpack(data)
        except Refusal as refusal:
            return str(refusal)
        if night.job.aggregation == "secure":
            if reply.keys is None:
                return "sent no keys for the secure sum"
            before = {}  # so an update that shows any weight is refused
        if flaw := find_flaw_in_update(update, before, night.layout, night.ratios.get(device, 0.0)):
            return flaw
        # A device that is sent several models trains the one that it likes best.
        starts = [before, *(unpack(self._blobs.get(each)) for each in night.lineup.choices)]
        self._moves[device] = min(_move(update, start, night.layout) for start in starts)
        return None

    def outliers(
        self, replies: Mapping[str, Trained], fleet: Mapping[str, Device]
    ) -> dict[str, str]:
        if len(replies) < FEWEST_TO_COMPARE:
            return {}
        usual_claim = median_low(reply.examples for reply in replies.values())
        usual_move = sorted(self._moves[device] for device in replies)[len(replies) // 2]
        found = {}
        for device, reply in replies.items():
            claim, move = reply.examples / usual_claim, self._moves[device]
            if claim > MAX_CLAIM and reply.examples > self._most_examples(fleet[device]):
                found[device] = f"claimed {reply.examples:,} examples, more than it holds"
            # More examples mean more steps, which go further.
            elif move > MAX_MOVE * usual_move * math.sqrt(min(max(1, claim), 16)) > 0:
                found[device] = f"its update was {move / usual_move:,.0f} times the usual size"
        return found

    def _most_examples(self, device: Device) -> float:
        held = device.hello.holdings.get(self._night.job.task) if device.hello else None
        # A simulated device reports no holdings.
        return EXAMPLES_PER_RECORD * sum(held.counts.values()) if held else 10**9
