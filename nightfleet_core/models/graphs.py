"""What a compiled model consists of, and the interface of whatever runs it.

Every graph is a pure function of named arrays. A weight enters as `weight/NAME`, and its gradient
leaves as `gradient/NAME`. Frozen weights are no inputs: they join a graph when it is opened.

| graph              | takes                             | gives                                 |
|--------------------|-----------------------------------|---------------------------------------|
| `train`            | weights, inputs, targets          | `loss`, gradients, [`peers_gradient`] |
| `predict`          | weights, inputs                   | the model's outputs                   |
| `release`          | inputs; a device adds the weights | the model's outputs                   |
| `int8`             | the same; only for a large model  | the same, rounded                     |
| `summary`          | weights, inputs                   | `summary`                             |
| `summary_gradient` | weights, inputs, `peers_gradient` | gradients of their inner product      |
| `features`         | inputs                            | what a frozen first part makes        |
| `int8_features`    | inputs                            | the same, as `int8` rounds it         |

With `features`, `train` and `predict` take its results in place of the inputs. A `train` graph also
gives the next value of each running statistic, and takes `noise` if the model draws random numbers.

The two `summary` graphs exist only for a model that exchanges. Such a model has an input `peers`,
the sum of the other devices' summaries, which is all zeros for a device that works alone.
"""

from dataclasses import dataclass, field
from typing import Literal, Protocol

from nightfleet_core.models.costs import Costs
from nightfleet_core.models.statistics import STATISTIC
from nightfleet_core.values import Arrays, Json, Value

GraphName = Literal[
    "train",
    "predict",
    "release",
    "int8",
    "summary",
    "summary_gradient",
    "features",
    "int8_features",
]

WEIGHT = "weight/"
GRADIENT = "gradient/"
LOSS = "loss"
SUMMARY = "summary"
PEERS = "peers"
PEERS_GRADIENT = "peers_gradient"
NOISE = "noise"  # uniform from 0 to 1, and new in each step
NOISE_LENGTH = 16_381  # a prime, so that its repeats line up with no axis


class Blueprint(Value):
    """Names a torch model without importing it: `builder(**arguments)` makes one."""

    builder: str  # "package.module:Class"
    arguments: Json
    # "package.module:function", which takes the same arguments and gives the paths of all files
    # that the builder reads. A change in those is then noticed without building the model.
    files: str | None = None


class Port(Value):
    """An input or output of a model. An axis given by name, such as "batch", has any length."""

    shape: tuple[int | str, ...]
    meaning: str
    ids: int | None = None  # it holds whole numbers below this, as int64; else float32

    @property
    def dtype(self) -> str:
        return "float32" if self.ids is None else "int64"


class Private(Value):
    """A weight that stays on its device. It has a row for each of that device's stations."""

    row_shape: tuple[int, ...]
    deviation: float  # of the normal distribution that a new row is drawn from


class Span(Value):
    """Where a layer's units lie on a weight's axis that holds more than one place for each."""

    axis: int
    start: int = 0  # past other layers' units, after a concatenation
    each: int = 1  # places side by side, such as the positions of a flattened channel
    repeats: int = 1  # how often all units come round, such as once for each gate

    @property
    def places(self) -> int:
        """For one unit."""
        return self.each * self.repeats


class Layer(Value):
    """A prunable layer: each weight that touches its units, with the axis that counts them."""

    units: int
    incoming: dict[str, int]  # biases too
    outgoing: dict[str, int]
    scale: str | None = None  # the incoming weight that is one learned factor for each unit
    spans: dict[str, tuple[Span, ...]] = {}  # by weight

    def spans_in(self, weight: str) -> list[Span]:
        """With one for each axis that holds just these units."""
        listed = self.spans.get(weight, ())
        axes = [side[weight] for side in (self.incoming, self.outgoing) if weight in side]
        shared = {span.axis for span in listed}
        return [*listed, *(Span(axis=axis) for axis in axes if axis not in shared)]


class StateNames(Value):
    """How the `state_dict` of the user's module differs from the shared and frozen weights."""

    prefix: str = ""  # which a wrapper puts before the module's names
    aliases: dict[str, str] = {}  # further keys, as of tied weights, each with its weight
    unsaved: tuple[str, ...] = ()  # weights that have no key of their own
    counters: tuple[str, ...] = ()  # keys that have no weight, since nothing reads them

    def key_of(self, weight: str) -> str:
        return weight.removeprefix(STATISTIC).removeprefix(self.prefix)


class Layout(Value):
    """What a device must know of a model to feed its graphs."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    private: dict[str, Private] = {}
    layers: dict[str, Layer] = {}  # from the input on
    features: dict[str, Port] = {}
    preparation: Json = {}  # what a device needs besides, to make the inputs
    draws: bool = False  # whether training takes random numbers
    idle: tuple[str, ...] = ()  # weights that no gradient reaches; as in torch, they do not decay
    state: StateNames = StateNames()

    @property
    def exchanges(self) -> bool:
        return PEERS in self.inputs


@dataclass(frozen=True)
class Compiled:
    """A model as devices get it: its layout, its ONNX graphs and its initial weights."""

    layout: Layout
    graphs: dict[GraphName, bytes]
    weights: Arrays  # the shared weights before any training
    frozen: Arrays = field(default_factory=dict)  # parameters and buffers that never change
    costs: Costs = field(default_factory=Costs)


class Engine(Protocol):
    """Something that runs a model's graphs: ONNX Runtime on devices, or torch itself."""

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        """Run one graph. `weights` go by their plain names; what it does not take is ignored."""
        ...
