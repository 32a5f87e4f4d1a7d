"""What a torch model declares, so that it can be compiled."""

from collections.abc import Mapping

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

    # What a frozen first part makes of the inputs. Devices compute it once for each example.
    features: Mapping[str, Port] = {}

    # What a device needs to make the inputs, beside their shapes: how a photo is cropped, say.
    preparation: Mapping[str, object] = {}

    def extract(self, inputs: Tensors) -> Tensors:
        """Compute the declared `features`, which `forward` then gets in place of the inputs."""
        raise NotImplementedError

    def forward(self, inputs: Tensors) -> Tensors:
        """Compute the declared outputs. Further entries, such as logits, reach only `loss`."""
        raise NotImplementedError

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        """The one number that training lowers. `batch` holds the inputs and the targets."""
        raise NotImplementedError

    def summary(self, inputs: Tensors) -> Tensor:
        """What this device adds to an exchange, in the shape of `peers` and without reading it."""
        raise NotImplementedError
