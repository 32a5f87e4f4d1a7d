"""The devices of one secure sum: of tallies and, where they trained together, of their changes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import accumulate

import numpy as np

from nightfleet_core.day.fleet_figures import FLEET_LOSS, OWN_LOSS
from nightfleet_core.gate import FIGURES
from nightfleet_core.methods.combiner import Combiner
from nightfleet_core.methods.update import Update
from nightfleet_core.models.statistics import about_own_mean, places_of_statistics
from nightfleet_core.models.weights import flat, pack, shaped
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM, LEAST_CROWD, is_enough
from nightfleet_core.protocol import messages as m
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.sums import fixed_point
from nightfleet_core.sums.pads import neighbours
from nightfleet_core.sums.secure_sum import threshold, uncover
from nightfleet_core.values import Array, Arrays

CrowdOf = Callable[[str], int]

_OF_THE_GATES_EXAMPLES = (FIGURES + FLEET_LOSS, FIGURES + OWN_LOSS)


class Cohort:
    """The devices of one secure sum of tallies, with the totals so far."""

    def __init__(
        self, replies: Mapping[str, m.Trained | m.Scored], crowd_of: CrowdOf, blobs: Blobs
    ) -> None:
        self.members = sorted(replies)  # those that are still in
        self.tallies: dict[str, m.Tally] = {}
        self._added: set[str] = set()
        self._crowd_of, self._blobs = crowd_of, blobs
        self._keys = {name: reply.keys for name, reply in replies.items() if reply.keys}
        names = dict.fromkeys(name for reply in replies.values() for name in reply.tallied)
        self._tallied = tuple(names)[: 4 * m.MAX_METRICS]
        self._scorers = {name: reply.tallied for name, reply in replies.items() if reply.tallied}
        order = rng_for(*replies[self.members[0]].turn).permutation(len(replies))
        self._graph = neighbours([self.members[index] for index in order])
        # Of the trained weights, the tallies and the running statistics.
        tallies = fixed_point.encode_tallies({}, self._tallied)
        self._totals = [np.zeros(0, "<u4"), tallies, np.zeros(0, fixed_point.WIDE)]

    @property
    def is_too_small(self) -> bool:
        return not is_enough(map(self._crowd_of, self.members))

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

    def conceal(self, turn: m.Turn, dealt: Mapping[str, m.Dealt]) -> dict[str, m.Conceal]:
        self._tallied = self._over_the_floor()
        self._totals[1] = fixed_point.encode_tallies({}, self._tallied)
        return {
            name: m.Conceal(
                turn=turn,
                boxes={peer: dealt[peer].boxes[name] for peer in near if peer in self._graph},
                tallied=None if self._tallied == self._scorers.get(name, ()) else self._tallied,
            )
            for name, near in self._graph.items()
        }

    def add(self, device: str, reply: m.Concealed) -> bool:
        """As it arrives: whole numbers that wrap round give one sum in any order."""
        *starts, size = accumulate((total.nbytes for total in self._totals), initial=0)
        if reply.update.size == size:
            data = self._blobs.get(reply.update)
            for total, start in zip(self._totals, starts, strict=True):
                total += np.frombuffer(data, total.dtype, total.size, start)
            self._added.add(device)
        return True

    def close(self, counted: Collection[str]) -> bool:
        """Go on with those that were added, unless one of them has been revoked since."""
        self.members = sorted(self._added)
        return self._added.issubset(counted)

    def may_reveal(self) -> bool:
        """Whether enough are left to recover each secret that the sum needs."""
        left = set(self.members)
        counts = ((len(left & {name, *near}), len(near) + 1) for name, near in self._graph.items())
        lacks_shares = any(0 < holders < threshold(dealt_to) for holders, dealt_to in counts)
        return not lacks_shares and self._over_the_floor() == self._tallied

    def reveal(self, turn: m.Turn) -> dict[str, m.Order]:
        summed = set(self.members)
        return {
            name: m.Reveal(turn=turn, summed=tuple(filter(summed.__contains__, self._graph[name])))
            for name in self.members
        }

    def take_revealed(self, revealed: Mapping[str, m.Revealed]) -> bool:
        """Whether the sum came out."""
        shares = {name: reply.shares for name, reply in revealed.items()}
        if not uncover(self._totals, self._graph, self._keys, set(self.members), shares):
            return False
        tallies = fixed_point.decode_tallies(self._totals[1], self._tallied)
        self.tallies = tallies or {}
        return tallies is not None

    def _over_the_floor(self) -> tuple[str, ...]:
        """The tallies that enough members have: one at home, or a new one, may lack some."""
        crowds = defaultdict(list)
        for member in self._scorers.keys() & self.members:
            for name in set(self._scorers[member]):
                crowds[name].append(self._crowd_of(member))
        return tuple(
            name for name in self._tallied if is_enough(crowds[name]) and self._hides_the_rest(name)
        )

    def _hides_the_rest(self, name: str) -> bool:
        """Taken from the gate's tally of the same examples, it leaves those who lack it."""
        if name not in _OF_THE_GATES_EXAMPLES:
            return True
        scorers = self._scorers.keys() & self.members
        lacking = [self._crowd_of(each) for each in scorers if name not in self._scorers[each]]
        return not lacking or is_enough(lacking)


class TrainedCohort(Cohort):
    """Devices that trained the same weights, and go on together."""

    def __init__(
        self,
        combiner: Combiner,
        previous: Arrays,
        updates: Mapping[str, m.Trained],
        crowd_of: CrowdOf,
        is_compressed: bool,
    ) -> None:
        super().__init__(updates, crowd_of, combiner.blobs)
        self.result = previous
        self._combiner, self._updates = combiner, updates
        self._width = fixed_point.width_for(len(updates), is_compressed=is_compressed)
        self._size, self._measured = flat(previous).size, places_of_statistics(previous)
        measured = self._measured.stop - self._measured.start
        self._totals[0] = np.zeros(self._size - measured, f"<u{self._width}")
        self._totals[2] = fixed_point.encode_statistics(np.zeros(measured), 0)
        self._shares: dict[str, float] = {}
        self._unit = 1.0
        self._is_summed = np.ones(0, bool)  # for each weight

    def conceal(self, turn: m.Turn, dealt: Mapping[str, m.Dealt]) -> dict[str, m.Conceal]:
        examples = sum(self._updates[name].examples for name in self.members)
        self._shares = {name: self._updates[name].examples / examples for name in self.members}
        reach = sum(share * self._updates[name].reach for name, share in self._shares.items())
        self._unit = fixed_point.unit_for(reach, len(self.members), self._width)
        self._is_summed = self._meets_floor()[0]
        bits = np.packbits(~self._is_summed).tobytes()
        left_out = None if self._is_summed.all() else self._blobs.put(bits)
        scale = {"unit": self._unit, "width": self._width, "left_out": left_out}
        orders = super().conceal(turn, dealt).items()
        return {name: order.with_(share=self._shares[name], **scale) for name, order in orders}

    def may_reveal(self) -> bool:
        """Nor may the drop-outs have left a weight that too few kept."""
        if len(self.members) == len(self._shares):
            return True
        meets_floor, is_kept = self._meets_floor()
        return super().may_reveal() and not (self._is_summed & is_kept & ~meets_floor).any()

    def take_revealed(self, revealed: Mapping[str, m.Revealed]) -> bool:
        if not super().take_revealed(revealed):
            return False
        total = np.insert(
            fixed_point.decode_change(self._totals[0], self._unit),
            self._measured.start,
            fixed_point.decode_statistics(self._totals[2]),
        )
        whole = np.zeros(total.size)
        for names, kept in self._kept():
            whole += sum(self._shares[name] for name in names) * kept
        is_changed = self._is_summed & (whole > 0)
        change = np.divide(total, whole, out=np.zeros_like(total), where=is_changed)
        self.result = about_own_mean(shaped(flat(self.result) + change, self.result), self.result)
        return True

    def _meets_floor(self) -> tuple[Array, Array]:
        """For each weight: whether those who kept it are enough for a sum, and whether any did."""
        devices, crowd, largest = np.zeros((3, self._size), np.int32)
        for names, kept in self._kept():
            crowds = [self._crowd_of(name) for name in names]
            devices += np.int32(len(names)) * kept
            crowd += np.int32(sum(crowds)) * kept
            np.maximum(largest, np.int32(max(crowds)) * kept, out=largest)
        return (devices >= FEWEST_IN_A_SUM) & (crowd - largest >= LEAST_CROWD), devices > 0

    def _kept(self) -> Iterable[tuple[list[str], Array]]:
        """Each mask's devices, and for each weight whether they kept it. Most share one mask."""
        updates = {self._updates[name].update: self._updates[name] for name in self.members}
        masks = {blob: self._combiner.update_in(reply).mask for blob, reply in updates.items()}
        packed = {blob: pack(mask) for blob, mask in masks.items()}
        by_mask = defaultdict(list)
        for name in self.members:
            by_mask[packed[self._updates[name].update]].append(name)
        for names in by_mask.values():
            update = Update({}, masks[self._updates[names[0]].update])
            if all(units.all() for units in update.mask.values()):
                yield names, np.ones(1, bool)
            else:
                yield names, update.kept_of(self.result, self._combiner.layout)
