"""The devices of one secure sum: those that trained the same weights and go on together."""

from collections.abc import Iterable, Mapping

import numpy as np

from nightfleet_core.combining.combiner import Combiner
from nightfleet_core.models.weights import flat, shaped
from nightfleet_core.privacy.fixed_point import CHANGES
from nightfleet_core.privacy.pads import FEWEST_IN_A_SUM, neighbours
from nightfleet_core.privacy.secure_sum import threshold, uncover
from nightfleet_core.protocol import messages as m
from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Array, Arrays


class Cohort:
    def __init__(
        self, combiner: Combiner, previous: Arrays, updates: Mapping[str, m.Trained]
    ) -> None:
        self.members = sorted(updates)  # those that are still in
        self.result = previous
        self._combiner = combiner
        self._updates = updates
        self._keys = {name: update.keys for name, update in updates.items() if update.keys}
        order = rng_for(*updates[self.members[0]].turn).permutation(len(updates))
        self._graph = neighbours([self.members[index] for index in order])
        self._shares: dict[str, float] = {}
        self._is_summed = np.ones(0, bool)  # for each weight
        self._total = np.zeros(flat(previous).size, CHANGES.kind)

    @property
    def is_too_small(self) -> bool:
        return len(self.members) < FEWEST_IN_A_SUM

    def deal(self, turn: m.Turn) -> dict[str, m.Order]:
        return {
            name: m.Deal(turn=turn, peers={peer: self._keys[peer] for peer in near})
            for name, near in self._graph.items()
        }

    def take_dealt(self, dealt: Mapping[str, m.Dealt]) -> None:
        self._graph = {
            name: near
            for name, near in self._graph.items()
            if name in dealt and dealt[name].boxes.keys() == set(near)
        }
        self.members = sorted(self._graph)

    def conceal(self, turn: m.Turn, dealt: Mapping[str, m.Dealt]) -> dict[str, m.Order]:
        examples = sum(self._updates[name].examples for name in self.members)
        self._shares = {name: self._updates[name].examples / examples for name in self.members}
        self._is_summed = (
            self._for_each_weight((name, 1) for name in self.members) >= FEWEST_IN_A_SUM
        )
        bits = np.packbits(~self._is_summed).tobytes()
        left_out = None if self._is_summed.all() else self._combiner.blobs.put(bits)
        return {
            name: m.Conceal(
                turn=turn,
                boxes={peer: dealt[peer].boxes[name] for peer in near if peer in self._graph},
                share=self._shares[name],
                left_out=left_out,
            )
            for name, near in self._graph.items()
        }

    def take_concealed(self, concealed: Mapping[str, m.Concealed]) -> None:
        self.members = [
            name
            for name in self.members
            if name in concealed and concealed[name].update.size == self._total.nbytes
        ]
        for name in self.members:
            self._total += np.frombuffer(
                self._combiner.blobs.get(concealed[name].update), CHANGES.kind
            )

    def lacks_shares(self) -> bool:
        """Whether too few are left to recover a secret that the sum needs."""
        left = set(self.members)
        counts = ((len(left & {name, *near}), len(near) + 1) for name, near in self._graph.items())
        return any(0 < holders < threshold(dealt_to) for holders, dealt_to in counts)

    def would_expose_a_weight(self) -> bool:
        """Whether the drop-outs have left one that only a device or two kept."""
        keepers = self._for_each_weight((name, 1) for name in self.members)[self._is_summed]
        return bool(((keepers > 0) & (keepers < FEWEST_IN_A_SUM)).any())

    def reveal(self, turn: m.Turn) -> dict[str, m.Order]:
        summed = set(self.members)
        return {
            name: m.Reveal(turn=turn, summed=tuple(filter(summed.__contains__, self._graph[name])))
            for name in self.members
        }

    def take_revealed(self, revealed: Mapping[str, m.Revealed]) -> bool:
        """Whether the sum came out."""
        shares = {name: reply.shares for name, reply in revealed.items()}
        if not uncover(self._total, self._graph, self._keys, set(self.members), shares):
            return False
        total = CHANGES.decode(self._total)
        if np.abs(total).max() > 1.01 * CHANGES.limit:  # as half of all random numbers are
            return False
        whole = self._for_each_weight((name, self._shares[name]) for name in self.members)
        change = np.divide(
            total, whole, out=np.zeros_like(total), where=self._is_summed & (whole > 0)
        )
        self.result = shaped(flat(self.result) + change, self.result)
        return True

    def _for_each_weight(self, amounts: Iterable[tuple[str, float]]) -> Array:
        """The sum of the amounts of the devices that kept it."""
        total = np.zeros(self._total.size)
        for name, amount in amounts:
            update = self._combiner.update_in(self._updates[name])
            total += amount * update.kept_of(self.result, self._combiner.layout)
        return total
