"""What a device keeps for a secure sum. It leaves only under pads.

Of two sums over nearly the same devices, the difference would show whoever is in only one. So a
device remembers with whom it has given each thing, and gives it to any other sum only blurred:
a secret half of it, drawn anew each time. All do so, and the difference is their noise.
"""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from edge_agent.scores import tallies_of
from edge_agent.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.privacy import fixed_point
from nightfleet_core.privacy.floor import digest_of
from nightfleet_core.privacy.secure_sum import Party
from nightfleet_core.protocol import messages as m
from nightfleet_core.seeds import Rng
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.values import Array, Arrays


@dataclass(frozen=True)
class HeldChange:
    subject: str  # names the weights that it starts from
    numbers: Array  # to every weight of the whole model
    rounding: Rng


@dataclass(frozen=True)
class HeldMeasures:
    subject: str  # names the records, and perhaps the model
    by_name: Arrays


@dataclass
class HeldSum:
    device: str
    job: str
    store: Store
    measures: HeldMeasures
    change: HeldChange | None = None
    is_repeat: bool = False  # as the coordinator knows
    _given_again: set[str] = field(default_factory=set)  # unblurred, trusting in the same members
    _members: str = ""

    def __post_init__(self) -> None:
        self.party = Party(self.device)

    def take_step(self, order: m.SumStep, blobs: Blobs) -> m.Dealt | m.Concealed | m.Revealed:
        match order:
            case m.Deal():
                return m.Dealt(turn=order.turn, boxes=self.party.deal(order.peers))
            case m.Conceal():
                self._members = digest_of([self.device, *order.boxes])
                arrays = self._change(order, blobs), self._tallies(order.tallied)
                hidden = b"".join(map(np.ndarray.tobytes, self.party.conceal(arrays, order.boxes)))
                return m.Concealed(turn=order.turn, update=blobs.put(hidden))
            case m.Reveal():
                self._remember(digest_of([self.device, *order.summed]))
                return m.Revealed(turn=order.turn, shares=self.party.reveal(order.summed))

    def _change(self, order: m.Conceal, blobs: Blobs) -> Array:
        if self.change is None:
            return np.zeros(0, f"<u{order.width}")
        numbers = self.change.numbers
        # Within one job even the same members will not do: some will have the same records too.
        if self._needs_blur(self.change.subject, or_in_job=self.job):
            reach, is_kept = fixed_point.reach_of(numbers), _secret_half(numbers.size)
            numbers = (2 * numbers * is_kept).clip(-reach, reach)
        if order.left_out is not None:
            bits = np.frombuffer(blobs.get(order.left_out), np.uint8)
            numbers = np.where(np.unpackbits(bits, count=numbers.size), 0, numbers)
        unit = order.unit / order.share
        return fixed_point.encode_change(numbers, unit, order.width, self.change.rounding)

    def _tallies(self, names: Collection[str]) -> Array:
        measures = self.measures.by_name
        if measures and self._needs_blur(self.measures.subject):
            # The same examples for each model, so that their scores still compare.
            is_kept = _secret_half(max(map(len, measures.values())))
            measures = {name: each[is_kept[: len(each)]] for name, each in measures.items()}
        return fixed_point.encode_tallies(tallies_of(measures), list(names))

    def _needs_blur(self, subject: str, or_in_job: str | None = None) -> bool:
        if self.is_repeat or (first := self.store.first_sum_of(subject)) is None:
            return self.is_repeat
        if first.members != self._members or first.job == or_in_job:
            return True
        self._given_again.add(subject)
        return False

    def _remember(self, members: str) -> None:
        if self._given_again and members != self._members:
            raise Refusal("It has given the same to a sum that had one more device.")
        subjects = [self.measures.subject] * bool(self.measures.by_name)
        subjects += [self.change.subject] if self.change else []
        self.store.note_sum(subjects, self.job, members)


def _secret_half(size: int) -> Array:
    bits = np.frombuffer(secrets.token_bytes(size // 8 + 1), np.uint8)
    return np.unpackbits(bits, count=size).astype(bool)
