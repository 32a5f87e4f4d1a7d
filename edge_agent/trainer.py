"""Carries out a night's orders on this device's records."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from edge_agent.releases import task_of
from edge_agent.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging, Method, Step
from nightfleet_core.methods.optimiser import AdamW
from nightfleet_core.models.graphs import LOSS, Engine, GraphName
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.weights import pack, unpack
from nightfleet_core.plugins import AnyTask, make_method
from nightfleet_core.protocol import messages as m
from nightfleet_core.seeds import rng_for
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.task import Dataset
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


@dataclass(frozen=True)
class _Tonight:
    number: int
    plan: m.Plan
    task: AnyTask
    method: Method
    dataset: Dataset
    engine: Engine


class Trainer:
    def __init__(self, place: Workplace, is_wanted: Callable[[m.Turn], bool]) -> None:
        self._place = place
        self._is_wanted = is_wanted
        self._surveyed: tuple[int, Any] | None = None
        self._tonight: _Tonight | None = None

    def carry_out(self, order: m.Order) -> Exchanging[m.Reply]:
        match order:
            case m.Survey():
                return self._offer(order)
            case m.Train():
                return (yield from self._train(order, self._prepare(order)))
            case m.Score():
                return (yield from self._score(order, self._prepare(order)))

    def rest(self) -> None:
        self._surveyed = self._tonight = None

    def _offer(self, order: m.Survey) -> m.Offered:
        self.rest()
        task = task_of(order.brief)
        records = self._place.load_records(task)
        offer = task.offer(records)
        self._surveyed = order.turn.night, records
        return m.Offered(turn=order.turn, offer=offer)

    def _prepare(self, order: m.Train | m.Score) -> _Tonight:
        number = order.turn.night
        if self._tonight is None or self._tonight.number != number:
            plan = m.Plan.model_validate_json(self._place.blobs.get(order.kit.plan))
            task = task_of(plan.brief)
            surveyed_night, records = self._surveyed or (None, None)
            self.rest()
            if surveyed_night != number:
                records = self._place.load_records(task)
            self._tonight = _Tonight(
                number,
                plan,
                task,
                make_method(plan.brief.method),
                task.dataset(records, plan.terms),
                self._place.open_engine(order.kit.graphs),
            )
        return self._tonight

    def _train(self, order: m.Train, tonight: _Tonight) -> Exchanging[m.Trained]:
        shared = unpack(self._place.blobs.get(order.weights))
        private = self._private_before(order.turn, tonight)
        weights = shared | private.weights
        measures = (yield from self._measure(order, tonight, weights)) if order.score_first else {}

        recipe = tonight.task.recipe()
        optimiser = AdamW(weights, recipe, private.weights, private.moments)
        steps = self._while_wanted(order, self._steps(order, tonight))
        yield from tonight.method.train(tonight.engine, optimiser, steps)

        trained = optimiser.weights
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise Refusal("Training gave weights that are not finite.")
        kept = replace(
            private,
            weights={name: trained[name] for name in private.weights},
            moments=optimiser.moments() if recipe.keeps_moments else {},
        )
        self._keep(order.turn, tonight, kept)
        return m.Trained(
            turn=order.turn,
            weights=self._place.blobs.put(pack({name: trained[name] for name in shared})),
            examples=tonight.dataset.examples,
            metrics=_tallies(measures),
        )

    def _steps(self, order: m.Train, tonight: _Tonight) -> Iterator[Step]:
        plan, dataset, recipe = tonight.plan, tonight.dataset, tonight.task.recipe()
        purpose = plan.terms.seed, plan.base or 0, order.turn.round
        batches = dataset.batches(rng_for(*purpose, self._place.device), rng_for(*purpose))
        for index, batch in enumerate(batches):
            progress = (order.turn.round - 1 + (index + 0.5) / dataset.steps) / plan.rounds
            rate = recipe.rate_at(progress) * (recipe.later_rate if plan.base else 1.0)
            yield Step(batch, rate, with_peers=index % order.exchange_every == 0)

    def _score(self, order: m.Score, tonight: _Tonight) -> Exchanging[m.Scored]:
        blobs, dataset = self._place.blobs, tonight.dataset
        private = self._private_before(order.turn, tonight)
        candidate = unpack(blobs.get(order.candidate)) | private.weights
        ours = yield from self._measure(order, tonight, candidate)
        if order.current is None:
            batches = self._while_wanted(order, dataset.held_out())
            theirs = _joined(dataset.measure(batch, dataset.baseline(batch)) for batch in batches)
        else:
            at_dusk = self._private_before(order.turn._replace(round=0), tonight)
            current = unpack(blobs.get(order.current)) | at_dusk.weights
            theirs = yield from self._measure(order, tonight, current)

        notes = dataset.notes(ours) if ours else private.notes
        self._keep(order.turn, tonight, replace(private, notes=notes, moments={}))
        return m.Scored(
            turn=order.turn,
            metrics=_tallies(ours),
            rival_metrics=_tallies(theirs),
            excess_loss=_tally(ours[LOSS] - theirs[LOSS]) if ours else m.Tally(),
        )

    def _measure(self, order: m.Order, tonight: _Tonight, weights: Arrays) -> Exchanging[Arrays]:
        measures = []
        for batch in self._while_wanted(order, tonight.dataset.held_out()):
            outputs = yield from tonight.method.predict(tonight.engine, weights, batch)
            # A NaN among the measures means "does not apply", and must not hide a broken model.
            if not all(np.isfinite(output).all() for output in outputs.values()):
                raise Refusal("The model's predictions are not finite.")
            measures.append(tonight.dataset.measure(batch, outputs))
        return _joined(measures)

    def _private_before(self, turn: m.Turn, tonight: _Tonight) -> PrivateState:
        plan = tonight.plan
        state = self._place.store.private_before(plan.brief.job, turn.night, turn.round, plan.base)
        return state.for_rows(tonight.dataset.rows, plan.layout.private, plan.terms.seed)

    def _keep(self, turn: m.Turn, tonight: _Tonight, state: PrivateState) -> None:
        self._place.store.keep_private(tonight.plan.brief.job, turn.night, turn.round, state)

    def _while_wanted(self, order: m.Order, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not self._is_wanted(order.turn):
                raise Superseded
            yield item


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
