"""What a device builds once a night, and the private state that it keeps from turn to turn."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from edge_agent.training.features import Features
from edge_agent.training.stepping import Graphs
from edge_agent.training.workplace import Workplace
from nightfleet_core.day.choice import valid_under
from nightfleet_core.methods.method import Method
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.methods.tuning import Tuning
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.unshared import with_unshared
from nightfleet_core.models.weights import unpack
from nightfleet_core.plugins import AnyTask
from nightfleet_core.privacy.floor import coarse
from nightfleet_core.protocol.messages import Plan, Score, Train, Turn
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.task import Dataset
from nightfleet_core.values import Arrays

_EXAMPLES_OF_A_PERSON = 50


class Superseded(Exception):
    """Raised to end an order whose reply the coordinator no longer waits for."""


def time_limit(
    place: Workplace, is_wanted: Callable[[Turn], bool], order: Train | Score, share: float = 1
) -> Callable[[], bool]:
    """Tells whether the order leaves more time for features, and ends one that is not wanted."""
    ends_at = place.clock() + share * order.features_seconds

    def has_time() -> bool:
        if not is_wanted(order.turn):
            raise Superseded
        return place.clock() <= ends_at

    return has_time


@dataclass(frozen=True)
class Tonight:
    """One night's task, method, data set and engine, which its rounds and its scoring share."""

    place: Workplace
    is_wanted: Callable[[Turn], bool]
    plan: Plan
    task: AnyTask
    method: Method
    dataset: Dataset
    engine: Graphs | Features
    few: int | None  # how many people it has, if they are too few to hide each other
    remembered: dict[str, Any] = field(default_factory=dict)

    @property
    def recipe(self) -> Recipe:
        return Tuning(**self.plan.brief.tuning).applied_to(self.task.recipe())

    @property
    def weight(self) -> int:
        """In an average. The examples of a few would count the days on which they were out."""
        if self.few is None or self.plan.brief.privacy is not None:
            return coarse(self.dataset.examples)
        return _EXAMPLES_OF_A_PERSON * max(1, self.few)

    def weights(self, ordered: Blob, private: PrivateState, at_home: bool = False) -> Arrays:
        if at_home and (own := private.trained or private.own):
            return own
        return with_unshared(unpack(self.place.blobs.get(ordered)), private.unshared)

    def private_before(self, turn: Turn) -> PrivateState:
        plan = self.plan
        state = self.place.store.private_before(plan.brief.job, turn.night, turn.round, plan.base)
        state = valid_under(plan, state)
        return state.for_rows(self.dataset.rows, plan.layout.private, plan.terms.seed)

    def keep(self, turn: Turn, state: PrivateState) -> None:
        self.place.store.keep_private(self.plan.brief.job, turn.night, turn.round, state)

    def while_wanted(self, turn: Turn, batches: Iterable[Arrays]) -> Iterator[Arrays]:
        for batch in batches:
            if not self.is_wanted(turn):
                raise Superseded
            yield batch
