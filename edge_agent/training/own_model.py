"""Trains a model on this device's records alone, a little each night. It never leaves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice

from edge_agent.training.exchanging import alone
from edge_agent.training.round import Round
from edge_agent.training.tonight import Tonight
from nightfleet_core.methods.fedavg.train import Local
from nightfleet_core.methods.method import Step
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import restore
from nightfleet_core.protocol.messages import Score, Train
from nightfleet_core.seeds import rng_for


@dataclass(kw_only=True)
class _RoundAlone(Round):
    """All of a night's steps alone, as one round with a whole fall of the rate."""

    length: int
    pace: float

    def steps(self) -> Iterator[Step]:
        plan, dataset, recipe = self.tonight.plan, self.tonight.dataset, self.tonight.recipe
        purpose = plan.terms.seed, "alone", plan.base or 0, self.name
        rngs = (rng_for(*purpose, number) for number in count())
        batches = chain.from_iterable(dataset.batches(rng, rng) for rng in rngs)
        for index, batch in enumerate(self.while_wanted(islice(batches, self.length))):
            yield Step(batch, self.pace * recipe.rate_at((index + 0.5) / self.length), False)


def train_alone(
    order: Score, tonight: Tonight, start: PrivateState, length: int, has_caught_up: bool
) -> PrivateState:
    """It keeps the full rate until it has had as many steps as the fleet's first night."""
    device = _RoundAlone(
        tonight.place.device,
        Train(
            turn=order.turn,
            kit=order.kit,
            weights=order.candidate,
            ratio=order.ratio,
            score_first=False,
        ),
        tonight,
        tonight.place.blobs,
        start,
        partial(tonight.while_wanted, order.turn),
        length=length,
        pace=tonight.recipe.later_rate if has_caught_up else 1.0,
    )
    update = alone(Local().train(device, start.own))
    whole = restore(update.weights, start.own, device.layout, update.mask)
    return replace(device.private.at_dawn(), own=whole)
