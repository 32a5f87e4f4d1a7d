"""What a method supplies: how a device trains in a round, and which combiner merges the updates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol, TypeVar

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


@dataclass(frozen=True)
class Step:
    """One training step: a batch and its learning rate."""

    batch: Arrays
    rate: float
    with_peers: bool  # on a slow link, some steps do without


Gradients = Callable[[Engine, Arrays, Step], Exchanging[Arrays]]


class Device(Protocol):
    """One device in one round, as a method sees it. It adds the private weights by itself."""

    @property
    def layout(self) -> Layout:
        """The model's prunable layers and private weights."""

    @property
    def ratio(self) -> float:
        """The share of each layer's units that this device must prune."""

    @property
    def is_few(self) -> bool:
        """Whether it has so few people that nothing learned from them may leave outside a sum."""

    @property
    def step_count(self) -> int:
        """How many steps the round has."""

    def rng(self, purpose: str) -> Rng:
        """Random numbers that are the same on every device, in every round of the job."""

    def untrained(self) -> Arrays:
        """The job's initial weights, for a method that `needs_untrained`."""

    def choices(self) -> Sequence[Arrays]:
        """The further models that the method's combiner sends to every device."""

    def steps(self) -> Iterator[Step]:
        """The round's training batches, with their rates."""

    def recent_batches(self) -> Iterator[Arrays]:
        """One pass over the newest training records, the same until the records change."""

    def once_a_night(self, name: str, compute: Callable[[], Result]) -> Result:
        """Compute something that depends only on the records, and reuse it in later rounds."""

    def loss_and_gradients(self, weights: Arrays, batch: Arrays) -> tuple[float, Arrays]:
        """The whole model's loss on a batch, and its gradient for each weight."""

    def fit(
        self, weights: Arrays, steps: Iterable[Step], gradients: Gradients, mask: Mask | None = None
    ) -> Exchanging[Arrays]:
        """Prune whole weights by the mask, if there is one, and train what is left."""


class MethodSettings(Value):
    """What an operator may set with `--method-set NAME=VALUE`."""

    model_config = ConfigDict(extra="forbid")


class Method(ABC):
    """A way for devices to learn together: how each trains, and how their updates are combined."""

    # An `ArrayCombiner` or a `Combiner`. Named as "module:Class", it is never imported on devices.
    combiner: ClassVar[str | type] = "nightfleet_core.methods.combiner:Combiner"  # the mean
    settings_type: ClassVar[type[MethodSettings]] = MethodSettings
    allows_privacy: ClassVar[bool] = False  # a private job's noisy step may replace its training
    allows_checkpoint: ClassVar[bool] = True  # its first round trains the job's initial weights
    exchanges: ClassVar[bool] = False  # devices add up arrays inside each step
    needs_untrained: ClassVar[bool] = False  # devices are also sent the job's initial weights
    reads_updates: ClassVar[bool] = False  # single ones, which secure aggregation hides
    stays_home: ClassVar[bool] = False  # each device trains and judges its own weights
    pools_records: ClassVar[bool] = False  # which only a simulation can do

    def __init_subclass__(cls) -> None:
        # A private job never calls `train`, so it would silently skip what a subclass changes.
        cls.allows_privacy = vars(cls).get("allows_privacy", False)
        cls.reads_updates |= getattr(cls.combiner, "reads_updates", False)

    def __init__(self, settings: MethodSettings | None = None) -> None:
        self.settings = settings or self.settings_type()

    @abstractmethod
    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        """Train one round on one device, from the whole weights that it was sent."""

    def whole_steps(self, steps: int) -> int:
        """How many batches a device that prunes runs through the whole model, in a round."""
        return 0

    def predict(self, engine: Engine, weights: Arrays, batch: Arrays) -> Exchanging[Arrays]:
        """The model's outputs for a batch of held-out records."""
        yield from ()
        return engine.run("predict", weights, batch)
