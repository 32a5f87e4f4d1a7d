"""Carries out a night's orders on this device's records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from edge_agent.held_update import HeldUpdate
from edge_agent.int8 import is_int8_better
from edge_agent.ledger import Ledger
from edge_agent.releases import check_release, stored_release, task_of
from edge_agent.round import Round, Tonight
from edge_agent.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.models.graphs import LOSS, Engine, GraphName
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import mask_to_serve, prune
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.weights import unpack
from nightfleet_core.plugins import AnyTask, make_method
from nightfleet_core.privacy.secure_sum import Party
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.values import Array, Arrays

Item = TypeVar("Item")


class Superseded(Exception):
    """The coordinator has moved on, so nobody waits for this order's reply."""


@dataclass(frozen=True)
class Workplace:
    """What a driver lends to the training of one device."""

    device: str
    store: Store
    blobs: Blobs
    load_records: Callable[[AnyTask], Any]
    open_engine: Callable[[Mapping[GraphName, Blob]], Engine]
    latency_ms: float | None = None  # that a release may take to answer
    # Raises unless the device's owner lets this job run these graphs.
    permit: Callable[[m.Brief, Iterable[Blob]], None] = lambda brief, graphs: None
    open_release: Callable[[bytes], Session] = Session
    ledger: Ledger = field(default_factory=lambda: Ledger(None, clock=None))


class Trainer:
    def __init__(self, place: Workplace, is_wanted: Callable[[m.Turn], bool]) -> None:
        self._place = place
        self._is_wanted = is_wanted
        self._surveyed: tuple[int, Any] | None = None
        self._tonight: Tonight | None = None
        self._kit: m.Kit | None = None
        self._held: HeldUpdate | None = None

    def carry_out(self, order: m.Order) -> Exchanging[m.Reply]:
        match order:
            case m.Survey():
                return self._offer(order)
            case m.Train():
                return (yield from self._train(order, self._prepare(order)))
            case m.Score():
                return (yield from self._score(order, self._prepare(order)))
            case m.Trial():
                return self._try(order)
            case _ if self._held is None:
                raise Refusal("It started again in the middle of a secure sum.")
            case _:
                return self._held.take_step(order, self._place.blobs)

    def is_secure(self) -> bool:
        return self._tonight is not None and self._tonight.plan.brief.is_secure

    def rest(self) -> None:
        self._surveyed = self._tonight = self._held = None

    def _offer(self, order: m.Survey) -> m.Offered | m.Declined:
        self.rest()
        task = task_of(order.brief)
        self._place.permit(order.brief, ())
        try:
            records = self._place.load_records(task)
            offer = task.offer(records)
        except DatabaseRefusal:
            raise
        except Refusal as refusal:
            reason = str(refusal)[: m.MAX_REASON_LENGTH]
            return m.Declined(turn=order.turn, reason=reason, lacks_records=True)
        self._surveyed = order.turn.night, records
        return m.Offered(turn=order.turn, offer=offer)

    def _prepare(self, order: m.Train | m.Score) -> Tonight:
        number = order.turn.night
        if self._tonight is None or (self._tonight.number, self._kit) != (number, order.kit):
            plan = m.Plan.model_validate_json(self._place.blobs.get(order.kit.plan))
            task = task_of(plan.brief)
            self._place.permit(plan.brief, order.kit.graphs.values())
            surveyed_night, records = self._surveyed or (None, None)
            self.rest()
            if surveyed_night != number:
                records = self._place.load_records(task)
            self._kit = order.kit
            self._tonight = Tonight(
                number,
                plan,
                task,
                make_method(plan.brief.method, plan.brief.method_settings),
                (task.private_dataset if plan.brief.privacy else task.dataset)(records, plan.terms),
                self._place.open_engine(order.kit.graphs),
            )
        return self._tonight

    def _train(self, order: m.Train, tonight: Tonight) -> Exchanging[m.Trained]:
        blobs = self._place.blobs
        private = self._private_before(order.turn, tonight)
        measures: Arrays = {}
        if order.score_first:
            measures = yield from self._measure(order, tonight, order.weights, private)

        while_wanted = partial(self._while_wanted, order)
        device = Round(self._place.device, order, tonight, blobs, private, while_wanted)
        start, plan, spent = unpack(blobs.get(order.weights)), tonight.plan, None
        if (budget := plan.brief.privacy) is not None:
            rho = budget.rho_of_round(plan.rounds)
            spent = self._place.ledger.charge(plan.brief.task, budget, rho, order)
            update = device.train_privately(start, rho)
        else:
            update = yield from tonight.method.train(device, start)
        trained = update.weights | device.private.weights
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise Refusal("Training gave weights that are not finite.")
        self._held, private, base = None, device.private, None
        if plan.brief.is_secure:
            self._held = HeldUpdate(Party(device.name), update.change_from(start, plan.layout))
            data = replace(update, weights={}).pack()
        elif plan.compress:
            sent = dict(zip(order.choices, device.choices(), strict=True)) | {order.weights: start}
            base = update.nearest(sent, plan.layout)
            data, unsent = update.compress(sent[base], private.unsent, plan.layout)
            private = replace(private, unsent=unsent)
        else:
            data = update.pack()
        self._keep(order.turn, tonight, private)
        return m.Trained(
            turn=order.turn,
            update=blobs.put(data),
            change_from=base,
            examples=tonight.dataset.examples,
            metrics=_tallies(measures),
            keys=self._held.party.keys if self._held else None,
            spent=spent,
        )

    def _score(self, order: m.Score, tonight: Tonight) -> Exchanging[m.Scored]:
        dataset = tonight.dataset
        private = self._private_before(order.turn, tonight)
        ours = yield from self._measure(order, tonight, order.candidate, private)
        batches = self._while_wanted(order, dataset.held_out())
        theirs = simple = _joined(dataset.measure(each, dataset.baseline(each)) for each in batches)
        if order.current is not None:
            at_dusk = self._private_before(order.turn._replace(round=0), tonight)
            theirs = yield from self._measure(order, tonight, order.current, at_dusk)

        if ours and self._prefers_int8(order, tonight, private, ours[LOSS]):
            private = replace(private, int8_for=order.candidate.sha256)
        notes = dataset.notes(ours) if ours else private.notes
        self._keep(order.turn, tonight, replace(private.at_dawn(), notes=notes))
        return m.Scored(
            turn=order.turn,
            metrics=_tallies(ours),
            rival_metrics=_tallies(theirs),
            baseline_metrics=_tallies(simple),
            excess_loss=_tally(ours[LOSS] - theirs[LOSS]) if ours else m.Tally(),
        )

    def _prefers_int8(
        self, order: m.Score, tonight: Tonight, private: PrivateState, losses: Array
    ) -> bool:
        # A simulated device has no clock to time it by, and must not depend on one.
        if "int8" not in order.kit.graphs or self._place.latency_ms is None:
            return False
        weights = self._as_served(order, tonight, order.candidate, private)
        graphs = (order.kit.graphs["release"], order.kit.graphs["int8"])
        plain, int8 = (assemble(self._place.blobs.get(each), weights, {}) for each in graphs)
        batches = self._while_wanted(order, tonight.dataset.held_out())
        return is_int8_better(plain, int8, tonight.dataset, batches, losses)

    def _try(self, order: m.Trial) -> m.Tried:
        self.rest()
        try_release(self._place, order.candidate)
        return m.Tried(turn=order.turn)

    def _measure(
        self, order: m.Train | m.Score, tonight: Tonight, model: Blob, private: PrivateState
    ) -> Exchanging[Arrays]:
        weights, measures = self._as_served(order, tonight, model, private), []
        for batch in self._while_wanted(order, tonight.dataset.held_out()):
            outputs = yield from tonight.method.predict(tonight.engine, weights, batch)
            # A NaN among the measures means "does not apply", and must not hide a broken model.
            if not all(np.isfinite(output).all() for output in outputs.values()):
                raise Refusal("The model's predictions are not finite.")
            measures.append(tonight.dataset.measure(batch, outputs))
        return _joined(measures)

    def _as_served(
        self, order: m.Train | m.Score, tonight: Tonight, model: Blob, private: PrivateState
    ) -> Arrays:
        whole, layout = unpack(self._place.blobs.get(model)), tonight.plan.layout
        mask = mask_to_serve(private.mask, whole, layout, order.ratio)
        return prune(whole, layout, mask) | private.weights

    def _private_before(self, turn: m.Turn, tonight: Tonight) -> PrivateState:
        plan = tonight.plan
        state = self._place.store.private_before(plan.brief.job, turn.night, turn.round, plan.base)
        return state.for_rows(tonight.dataset.rows, plan.layout.private, plan.terms.seed)

    def _keep(self, turn: m.Turn, tonight: Tonight, state: PrivateState) -> None:
        self._place.store.keep_private(tonight.plan.brief.job, turn.night, turn.round, state)

    def _while_wanted(self, order: m.Order, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not self._is_wanted(order.turn):
                raise Superseded
            yield item


def try_release(place: Workplace, order: m.Serve) -> None:
    """Raise unless this device may serve it, and can."""
    installed = stored_release(order, place.blobs, place.store)
    place.permit(installed.brief, order.graphs)
    check_release(installed, place.latency_ms, place.open_release)


def _joined(batches: Iterable[Arrays]) -> Arrays:
    parts = defaultdict(list)
    for measures in batches:
        for name, values in measures.items():
            parts[name].append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


def _tallies(measures: Arrays) -> dict[str, m.Tally]:
    return {name: _tally(values) for name, values in measures.items()}


def _tally(values: Array) -> m.Tally:
    known = values[~np.isnan(values)].astype(np.float64)
    return m.Tally(count=known.size, total=float(known.sum()), squares=float(known @ known))
