"""One round of training on this device: the `Device` that a method is given."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from edge_agent.training.stepping import Stepping
from edge_agent.training.tonight import Tonight
from nightfleet_core.methods.method import Exchanging, Gradients, Step
from nightfleet_core.methods.noisy_step import noisy_step
from nightfleet_core.methods.optimiser import OPTIMISERS, Stride
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import GRADIENT, LOSS, Layout
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import Mask, mask_by_magnitude, prune
from nightfleet_core.models.statistics import statistics_in, without_statistics
from nightfleet_core.models.weights import named, unpack
from nightfleet_core.protocol.messages import Train
from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.values import Arrays

Item = TypeVar("Item")


@dataclass
class Round:
    """One device's records, model and optimiser in one round, as a method sees them."""

    name: str
    order: Train
    tonight: Tonight
    blobs: Blobs
    private: PrivateState
    while_wanted: Callable[[Iterable[Arrays]], Iterator[Arrays]]
    stride: Stride = field(default_factory=Stride)  # of all the steps taken
    _fits: int = 0

    @property
    def is_few(self) -> bool:
        return self.tonight.few is not None and self.tonight.plan.brief.is_secure

    @property
    def layout(self) -> Layout:
        return self.tonight.plan.layout

    @property
    def ratio(self) -> float:
        return self.order.ratio

    @property
    def step_count(self) -> int:
        return self.tonight.dataset.steps

    def rng(self, purpose: str) -> Rng:
        return rng_for(self.tonight.plan.terms.seed, purpose)

    def untrained(self) -> Arrays:
        assert self.order.untrained is not None, "the method must say that it needs them"
        return unpack(self.blobs.get(self.order.untrained))

    def choices(self) -> Sequence[Arrays]:
        return [unpack(self.blobs.get(choice)) for choice in self.order.choices]

    def steps(self) -> Iterator[Step]:
        plan, dataset, recipe = self.tonight.plan, self.tonight.dataset, self.tonight.recipe
        number = self.order.turn.round
        purpose = plan.terms.seed, plan.base or 0, number
        batches = dataset.batches(rng_for(*purpose, self.name), rng_for(*purpose))
        pace = recipe.later_rate if plan.base and not self.order.is_afresh else 1.0
        for index, batch in enumerate(self.while_wanted(batches)):
            progress = (number - 1 + (index + 0.5) / dataset.steps) / plan.rounds
            with_peers = index % self.order.exchange_every == 0 and not plan.is_apart
            yield Step(batch, pace * recipe.rate_at(progress), with_peers)

    def recent_batches(self) -> Iterator[Arrays]:
        return self.while_wanted(self.tonight.dataset.recent(self.rng("recent")))

    def once_a_night(self, name: str, compute: Callable[[], Item]) -> Item:
        if name not in self.tonight.remembered:
            self.tonight.remembered[name] = compute()
        remembered: Item = self.tonight.remembered[name]
        return remembered

    def loss_and_gradients(self, weights: Arrays, batch: Arrays) -> tuple[float, Arrays]:
        results = self._stepping("loss").run("train", weights | self.private.weights, batch)
        return float(results[LOSS]), named(GRADIENT, results)

    def train_privately(self, weights: Arrays, rho: float) -> Update:
        """In place of the method's training, since nothing else may touch the records."""
        dataset, mask = self.tonight.dataset, mask_by_magnitude(weights, self.layout, self.ratio)
        kept, self.private = prune(weights, self.layout, mask), replace(self.private, mask=mask)
        people = self.while_wanted(dataset.people())
        # Not `loss_and_gradients`, whose dropout is the same in every call.
        engine, whole = self._stepping_tonight(), kept | self.private.weights
        gradients = (named(GRADIENT, engine.run("train", whole, batch)) for batch in people)
        recipe = self.tonight.recipe
        progress = (self.order.turn.round - 0.5) / self.tonight.plan.rounds
        moved = noisy_step(self._moving(kept), gradients, dataset.examples, recipe, rho, progress)
        return Update(kept | moved, mask)

    def fit(
        self, weights: Arrays, steps: Iterable[Step], gradients: Gradients, mask: Mask | None = None
    ) -> Exchanging[Arrays]:
        recipe, private = self.tonight.recipe, self.private
        kept = weights if mask is None else prune(weights, self.layout, mask)
        moments = private.moments if _same(mask or {}, private.mask) else {}
        optimiser = OPTIMISERS[recipe.optimiser](
            self._moving(kept) | private.weights, recipe, private.weights, moments
        )
        engine = self._stepping_tonight()
        engine.statistics, self._fits = statistics_in(kept), self._fits + 1
        kept = kept | optimiser.weights
        for step in steps:
            # Without a name for them, the gradients are freed before the next step makes its own.
            optimiser.step(
                (yield from gradients(engine, kept | engine.statistics, step)), step.rate
            )
        self.tonight.engine.rest()
        self.stride += optimiser.stride
        self.private = replace(
            private,
            weights={name: optimiser.weights[name] for name in private.weights},
            mask=mask or {},
            moments=optimiser.moments() if recipe.keeps_moments else {},
        )
        trained = kept | engine.statistics
        return {name: trained[name] for name in weights}

    def _moving(self, weights: Arrays) -> Arrays:
        trained = without_statistics(weights)
        return {name: each for name, each in trained.items() if name not in self.layout.idle}

    def _stepping_tonight(self) -> Stepping:
        return self._stepping(self.name, self.tonight.plan.base or 0, self.order.turn.round)

    def _stepping(self, *purpose: str | int) -> Stepping:
        seed = self.tonight.plan.terms.seed
        rng = rng_for(seed, "noise", self._fits, *purpose) if self.layout.draws else None
        return Stepping(self.tonight.engine, rng)


def _same(one: Mask, other: Mask) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(one[key], other[key]) for key in one)
