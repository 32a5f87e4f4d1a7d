"""What a method supplies: a device's part in a round, and the name of the coordinator's part."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from nightfleet_core.methods.optimiser import AdamW
from nightfleet_core.models.graphs import Engine
from nightfleet_core.values import Array, Arrays

Result = TypeVar("Result")

# Yields an array and is sent the sum of the other devices' arrays. So it runs the same whether
# those devices are across a broker or in the same process.
Exchanging = Generator[Array, Array, Result]


@dataclass(frozen=True)
class Step:
    batch: Arrays
    rate: float
    with_peers: bool  # on a slow link, some steps do without


class Method(ABC):
    combine: ClassVar[str]  # "package.module:function", a `Combine`; devices never import it
    exchanges: ClassVar[bool] = False
    pools_records: ClassVar[bool] = False  # which only a simulation can do

    @abstractmethod
    def train(self, engine: Engine, optimiser: AdamW, steps: Iterable[Step]) -> Exchanging[None]:
        """One round on one device. It leaves the update in `optimiser.weights`."""

    def predict(self, engine: Engine, weights: Arrays, batch: Arrays) -> Exchanging[Arrays]:
        yield from ()
        return engine.run("predict", weights, batch)


def named(prefix: str, arrays: Arrays) -> Arrays:
    """The arrays whose names start with `prefix`, without it."""
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
