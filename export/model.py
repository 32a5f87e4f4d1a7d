"""What a torch model declares, so that it can be compiled."""

from collections.abc import Mapping

from torch import Tensor, nn

from nightfleet_core.models.graphs import Layer, Port

Tensors = dict[str, Tensor]


class Model(nn.Module):
    """A task's torch model, with the inputs, targets and outputs that it declares.

    It must be a pure function of its parameters and float32 inputs: no buffers, no randomness.
    A model that exchanges has the input `peers`, overrides `summary`, and gives that same
    summary as its output `summary`, so that a release's one file serves both ends of an exchange.
    """

    inputs: Mapping[str, Port]
    targets: Mapping[str, Port]
    outputs: Mapping[str, Port]

    # Prunable layers, from the input on. The model must work with any number of units in each.
    layers: Mapping[str, Layer] = {}

    # Parameters that stay on the device, each with the deviation that its rows start from. Their
    # first axis is the free axis `row_axis`, and the module may give it any length.
    private: Mapping[str, float] = {}
    row_axis: str = "stations"

    def forward(self, inputs: Tensors) -> Tensors:
        """Compute the declared outputs. Further entries, such as logits, reach only `loss`."""
        raise NotImplementedError

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """The one number that training lowers. `batch` holds the inputs and the targets."""
        raise NotImplementedError

    def summary(self, inputs: Tensors) -> Tensor:
        """What this device adds to an exchange, in the shape of `peers` and without reading it."""
        raise NotImplementedError
