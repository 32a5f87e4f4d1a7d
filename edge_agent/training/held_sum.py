"""The update and the scores that a device keeps for a secure sum. They leave only under pads.

Of two sums that share some parts, the difference would show the others: a device that came or went,
or the one whose records changed. So a device remembers with whom it has given each thing and in
which night, and gives it to any other sum only blurred. The difference is then mostly noise.
"""

import hmac
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edge_agent.home.database import Store
from edge_agent.training.held_out import HeldOut, tallies_of
from edge_agent.training.round import Round
from edge_agent.training.telling import Told
from edge_agent.training.tonight import Tonight
from nightfleet_core.errors import Refusal
from nightfleet_core.gate import FIGURES
from nightfleet_core.methods.update import Update, find_flaw_in_update
from nightfleet_core.models.pruning import restore
from nightfleet_core.models.statistics import (
    places_of_statistics,
    statistics_in,
    without_statistics,
)
from nightfleet_core.models.unshared import unshared_of
from nightfleet_core.models.weights import flat, unpack
from nightfleet_core.privacy.floor import digest_of
from nightfleet_core.protocol import messages as m
from nightfleet_core.seeds import Rng
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.sums import fixed_point
from nightfleet_core.sums.pads import pad
from nightfleet_core.sums.secure_sum import Party
from nightfleet_core.values import Array, Arrays

MOST_MOVE = 3.0  # times the stride of a round's steps
_KEPT_SHARE = 0.7  # of the scored examples, in each of a blur's two draws


@dataclass(frozen=True)
class HeldChange:
    """A round's change to the weights, waiting for a secure sum."""

    subject: str  # names the weights that it starts from
    start: Arrays
    numbers: Array  # to every weight of the whole model
    rounding: Rng
    statistics: Array  # as they now are, flat
    had_unshared: bool  # whether the last sum left any weights on this device


@dataclass(frozen=True)
class HeldMeasures:
    """The scores of held-out examples, waiting for a secure sum."""

    subject: str  # names the records, whose number shows under any model
    by_name: Arrays


@dataclass
class HeldSum:
    """This device's share of one secure sum, which it deals, conceals and then reveals."""

    device: str
    store: Store
    measures: HeldMeasures
    change: HeldChange | None = None
    news: Sequence[Told] = ()
    _is_given_again: bool = False  # unblurred, because the night and the members are the same
    _members: str = ""
    _given_first: list[str] = field(default_factory=list)  # subjects that no earlier sum had

    def __post_init__(self) -> None:
        self.party = Party(self.device)

    @property
    def tallied(self) -> tuple[str, ...]:
        declared = (
            FIGURES + name for told in self.news if told.is_declared for name in told.tallies
        )
        return (*self.measures.by_name, *declared)

    def take_step(self, order: m.SumStep, blobs: Blobs) -> m.Dealt | m.Concealed | m.Revealed:
        match order:
            case m.Deal():
                return m.Dealt(turn=order.turn, boxes=self.party.deal(order.peers))
            case m.Conceal():
                self._members = members_in(order.turn, [self.device, *order.boxes])
                weights, statistics = self._change(order, blobs)
                arrays = weights, self._tallies(order), statistics
                # At once, since the others' shares can bring the sum out without this device.
                self.store.note_sum(self._given_first, self._members)
                hidden = b"".join(map(np.ndarray.tobytes, self.party.conceal(arrays, order.boxes)))
                return m.Concealed(turn=order.turn, update=blobs.put(hidden))
            case m.Reveal():
                self._note_drop_outs(members_in(order.turn, [self.device, *order.summed]))
                return m.Revealed(turn=order.turn, shares=self.party.reveal(order.summed))

    def _change(self, order: m.Conceal, blobs: Blobs) -> tuple[Array, Array]:
        """That of the trained weights, and that of the running statistics."""
        if self.change is None:
            return np.zeros(0, f"<u{order.width}"), np.zeros(0, fixed_point.WIDE)
        numbers, measured = self.change.numbers, places_of_statistics(self.change.start)
        if self._needs_blur(self.change.subject):
            draws = self._draws(self.change.subject, order.turn, numbers.size)
            # Half of a variance at most, so that it stays positive.
            spread = np.minimum(np.abs(numbers[measured]), np.abs(self.change.statistics) / 2)
            blurred = numbers[measured] + spread * (draws[:, measured].sum(0) - 1)
            trained = _with_noise(np.delete(numbers, measured), np.delete(draws, measured, 1))
            numbers = np.insert(trained, measured.start, blurred)
        if order.left_out is not None:
            numbers = np.where(_left_out_by(order, blobs, numbers.size), 0, numbers)
        trained, unit = np.delete(numbers, measured), order.unit / order.share
        return (
            fixed_point.encode_change(trained, unit, order.width, self.change.rounding),
            fixed_point.encode_statistics(numbers[measured], order.share),
        )

    def _tallies(self, order: m.Conceal) -> Array:
        names = self.tallied if order.tallied is None else order.tallied
        measures = self.measures.by_name if names else {}
        if measures and self._needs_blur(self.measures.subject):
            # The same examples for each model, so that their scores still compare.
            size = max(map(len, measures.values()))
            is_kept = self._draws(self.measures.subject, order.turn, size).max(0) < _KEPT_SHARE
            measures = {name: each[is_kept[: len(each)]] for name, each in measures.items()}
        tallies = tallies_of({name: measures[name] for name in names if name in measures})
        for told in self.news:
            if all(FIGURES + name in names for name in told.tallies):
                tallies |= {FIGURES + name: each for name, each in told.tallies.items()}
                self._given_first += told.subjects
        return fixed_point.encode_tallies(tallies, names)

    def _draws(self, subject: str, turn: m.Turn, size: int) -> Array:
        """Two secret rows from 0 to 1. One lasts, so that no mean over many sums undoes a blur."""
        secret, like = self.store.secret(), np.empty(size, np.uint16)
        purposes = (f"{self.device} {subject} {when}".encode() for when in ("", turn))
        rows = [pad(hmac.digest(secret, purpose, "sha256"), like) for purpose in purposes]
        return np.stack(rows).astype(np.float32) / 2**16

    def _needs_blur(self, subject: str) -> bool:
        first = self.store.first_members_for(subject)
        self._is_given_again |= first == self._members
        self._given_first += [subject] * (first is None)
        return first not in (None, self._members)

    def _note_drop_outs(self, members: str) -> None:
        if members == self._members:
            return
        if self._is_given_again:
            raise Refusal("It has given the same to a sum that had one more device.")
        self.store.note_sum(self._given_first, members, again=True)


def hold_update(
    device: Round, update: Update, start: Arrays, measures: Arrays
) -> tuple[m.Trained, HeldSum | None]:
    """Nobody else can check this update. If no sum takes it in, the device goes on from it."""
    order, tonight, blobs = device.order, device.tonight, device.blobs
    if flaw := find_flaw_in_update(update, start, device.layout, order.ratio):
        raise Refusal(f"Its update is broken: {flaw}.")
    stride = device.stride.over(sum(map(np.size, without_statistics(update.weights).values())))
    if 0 < MOST_MOVE * stride < (move := update.move_from(start, device.layout)):
        raise Refusal(f"Its update was {move / stride:,.0f} times what its training can make.")
    whole = restore(update.weights, start, device.layout, update.mask)
    tonight.keep(order.turn, replace(device.private, trained=whole))
    if tonight.plan.is_apart:
        return m.Trained(turn=order.turn, update=blobs.put(Update({}, {}).pack()), examples=1), None
    ordered, had_unshared = unpack(blobs.get(order.weights)), bool(device.private.unshared)
    numbers = update.for_pooling(ordered, device.layout).change_from(ordered, device.layout)
    rounding = device.rng(f"rounding {device.name} {order.turn.round}")
    subject = f"{tonight.plan.brief.task} {order.weights.sha256}"
    change = HeldChange(
        subject, ordered, numbers, rounding, flat(statistics_in(whole)), had_unshared
    )
    held = hold(order, tonight, measures, change)
    return m.Trained(
        turn=order.turn,
        update=blobs.put(replace(update, weights={}).pack()),
        examples=tonight.weight,
        keys=held.party.keys,
        reach=fixed_point.reach_of(np.delete(numbers, places_of_statistics(ordered))),
        tallied=tuple(measures),
    ), held


def hold(
    order: m.Train | m.Score, tonight: Tonight, measures: Arrays, change: HeldChange | None = None
) -> HeldSum:
    subject = HeldOut(tonight, order).digest() if measures else ""
    return HeldSum(
        tonight.place.device, tonight.place.store, HeldMeasures(subject, measures), change
    )


def keep_what_is_left_out(order: m.Conceal, tonight: Tonight, change: HeldChange) -> None:
    """The weights that this sum leaves out stay on the device, as it trained them."""
    if order.left_out or change.had_unshared:
        private = tonight.private_before(order.turn._replace(round=order.turn.round + 1))
        is_left_out = _left_out_by(order, tonight.place.blobs, change.numbers.size)
        unshared = unshared_of(change.start, private.trained, is_left_out)
        tonight.keep(order.turn, replace(private, unshared=unshared))


def members_in(turn: m.Turn, devices: Collection[str]) -> str:
    """By the next night, any one of them may have other records."""
    return f"{turn.night} {digest_of(devices)}"


def _with_noise(change: Array, draws: Array) -> Array:
    """About as large as the change. A weight that did not move, such as a pruned one, gets none."""
    has_moved, reach = change != 0, fixed_point.reach_of(change)
    usual = (change @ change) / max(1, has_moved.sum())
    noise = np.sqrt(3 * (change**2 + usual)) * (draws.sum(0) - 1)
    return np.asarray((change + has_moved * noise).clip(-reach, reach))


def _left_out_by(order: m.Conceal, blobs: Blobs, size: int) -> Array:
    if order.left_out is None:
        return np.zeros(size, bool)
    bits = np.frombuffer(blobs.get(order.left_out), np.uint8)
    return np.unpackbits(bits, count=size).astype(bool)
