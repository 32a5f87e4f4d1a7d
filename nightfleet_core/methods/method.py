"""What a method supplies: a device's part in a round, and the name of the coordinator's part."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

import numpy as np
from pydantic import ConfigDict

from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import Engine, Layout
from nightfleet_core.models.pruning import Mask
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Array, Arrays, Value

Result = TypeVar("Result")

# Yields an array and is sent the sum of the other devices' arrays. So it runs the same whether
# those devices are across a broker or in the same process.
Exchanging = Generator[Array, Array, Result]


def alone(steps: Exchanging[Result], waiting: Array | None = None) -> Result:
    """Run to the end as if there were no other device, perhaps from a part that is `waiting`."""
    try:
        part = next(steps) if waiting is None else waiting
        while True:
            part = steps.send(np.zeros_like(part))
    except StopIteration as finished:
        result: Result = finished.value
        return result


@dataclass(frozen=True)
class Step:
    batch: Arrays
    rate: float
    with_peers: bool  # on a slow link, some steps do without


Gradients = Callable[[Engine, Arrays, Step], Exchanging[Arrays]]


class Device(Protocol):
    """One device in one round, as a method sees it. It adds the private weights by itself."""

    @property
    def layout(self) -> Layout: ...

    @property
    def ratio(self) -> float: ...

    @property
    def is_few(self) -> bool:
        """Whether it has so few people that nothing learned from them may leave outside a sum."""
        ...

    @property
    def step_count(self) -> int:
        """How many steps the round has."""
        ...

    def rng(self, purpose: str) -> Rng:
        """The same numbers on every device, in every round and night of the job."""
        ...

    def untrained(self) -> Arrays:
        """The job's initial weights, for a method that `needs_untrained`."""
        ...

    def choices(self) -> Sequence[Arrays]:
        """The further models that the method's other half sends to every device."""
        ...

    def steps(self) -> Iterator[Step]:
        """The round's training batches, with their rates."""
        ...

    def recent_batches(self) -> Iterator[Arrays]:
        """One pass over the newest training records, the same until the records change."""
        ...

    def once_a_night(self, name: str, compute: Callable[[], Result]) -> Result:
        """Remember what depends only on the records."""
        ...

    def loss_and_gradients(self, weights: Arrays, batch: Arrays) -> tuple[float, Arrays]: ...

    def fit(
        self, weights: Arrays, steps: Iterable[Step], gradients: Gradients, mask: Mask | None = None
    ) -> Exchanging[Arrays]:
        """Prune whole weights by the mask, if there is one, and train what is left."""
        ...


class MethodSettings(Value):
    """What an operator may set with `--method-set NAME=VALUE`."""

    model_config = ConfigDict(extra="forbid")


class Method(ABC):
    combiner: ClassVar[str]  # "package.module:Class", a `Combiner`; devices never import it
    settings_type: ClassVar[type[MethodSettings]] = MethodSettings
    exchanges: ClassVar[bool] = False
    needs_untrained: ClassVar[bool] = False
    reads_updates: ClassVar[bool] = False  # single ones, which secure aggregation hides
    stays_home: ClassVar[bool] = False  # each device trains and judges its own weights
    pools_records: ClassVar[bool] = False  # which only a simulation can do

    def __init__(self, settings: MethodSettings | None = None) -> None:
        self.settings = settings or self.settings_type()

    @abstractmethod
    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        """One round on one device, from the whole weights that it was sent."""

    def whole_steps(self, steps: int) -> int:
        """How many batches a device that prunes runs through the whole model, in a round."""
        return 0

    def predict(self, engine: Engine, weights: Arrays, batch: Arrays) -> Exchanging[Arrays]:
        yield from ()
        return engine.run("predict", weights, batch)
