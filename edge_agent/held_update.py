"""An update under secure aggregation. It stays on the device, and leaves only under pads."""

from dataclasses import dataclass

import numpy as np

from nightfleet_core.privacy.fixed_point import CHANGES
from nightfleet_core.privacy.secure_sum import Party
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.values import Array


@dataclass(frozen=True)
class HeldUpdate:
    party: Party
    change: Array  # to every weight of the whole model

    def take_step(self, order: m.SumStep, blobs: Blobs) -> m.Dealt | m.Concealed | m.Revealed:
        match order:
            case m.Deal():
                return m.Dealt(turn=order.turn, boxes=self.party.deal(order.peers))
            case m.Conceal():
                numbers = CHANGES.encode(self.change, order.share)
                if order.left_out is not None:
                    bits = np.frombuffer(blobs.get(order.left_out), np.uint8)
                    numbers[np.unpackbits(bits, count=numbers.size) > 0] = 0
                hidden = self.party.conceal(numbers, order.boxes)
                return m.Concealed(turn=order.turn, update=blobs.put(hidden.tobytes()))
            case m.Reveal():
                return m.Revealed(turn=order.turn, shares=self.party.reveal(order.summed))
