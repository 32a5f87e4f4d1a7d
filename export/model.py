"""What a torch model declares, so that it can be compiled."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from nightfleet_core.models.graphs import Layer, Port

Tensors = dict[str, Tensor]


class Model(nn.Module):
    """A task's torch model, with the inputs, targets and outputs that it declares.

    It trains in `train()` mode and answers in `eval()` mode. A parameter with `requires_grad` off
    is frozen, and a buffer that training changes is a running statistic.
    A model that exchanges has the input `peers`, overrides `summary`, and gives that same
    summary as its output `summary`, so that a release's one file serves both ends of an exchange.
    """

    inputs: Mapping[str, Port]
    targets: Mapping[str, Port]
    outputs: Mapping[str, Port]

    # Prunable layers, from the input on. The model must work with any number of units in each.
    # Without this they are found, apart from any module that has `prunable = False`.
    layers: Mapping[str, Layer]

    # Parameters that stay on the device, each with the deviation that its rows start from. Their
    # first axis is the free axis `row_axis`, and the module may give it any length.
    private: Mapping[str, float] = {}
    row_axis: str = "stations"

    # These three are optional, and have no default, which would hide a module of the same name.
    # What a frozen first part makes of the inputs. Devices compute it once for each example.
    features: Mapping[str, Port]
    # Computes the declared `features`, which `forward` then gets in place of the inputs.
    extract: Callable[[Tensors], Tensors]
    # What a device needs to make the inputs, beside their shapes: how a photo is cropped, say.
    preparation: Mapping[str, object]

    def forward(self, inputs: Tensors) -> Tensors:
        """Compute the declared outputs. Further entries, such as logits, reach only `loss`."""
        raise NotImplementedError

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """The one number that training lowers. `batch` holds the inputs and the targets."""
        raise NotImplementedError

    def summary(self, inputs: Tensors) -> Tensor:
        """What this device adds to an exchange, in the shape of `peers` and without reading it."""
        raise NotImplementedError


def features_of(model: Model) -> dict[str, Port]:
    return {name: each for name, each in declared(model, "features").items() if type(each) is Port}


def declared(model: Model, name: str) -> dict[str, Any]:
    """An optional declaration. A model may also use its name for something of its own."""
    found = getattr(model, name, None)
    return dict(found) if isinstance(found, Mapping) else {}
