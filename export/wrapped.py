"""A user's plain module, of one input and one output, as a model."""

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from export.running.parts import evaluating
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Port


class Wrapped(Model):
    """A model around a user's own module, which it holds as `network`."""

    def __init__(self, network: object) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise Refusal(f"it gives the type {type(network).__name__}. Return a torch.nn.Module.")
        self.network = network

    def output_shape(self, port: Port) -> tuple[int, ...]:
        """What the network makes of one example. Its lazy layers get their weights meanwhile."""
        examples = torch.zeros([2, *map(int, port.shape[1:])], dtype=getattr(torch, port.dtype))
        try:
            with evaluating(self), torch.no_grad():
                output = self.network(examples)
        except Exception as error:
            shape = " x ".join(map(str, port.shape[1:]))
            error.add_note(f"Check that the network takes {port.dtype} examples of {shape}.")
            raise
        if not isinstance(output, Tensor):
            raise Refusal(f"the network gives the type {type(output).__name__}. Return one tensor.")
        if output.shape[:1] != (2,):
            raise Refusal(
                f"the network gives the shape {tuple(output.shape)} for 2 examples. Its first "
                "axis must be the batch: recurrent and attention layers need batch_first=True."
            )
        return tuple(output.shape[1:])


class Checked(Wrapped):
    """What `model check` compiles: the network, with a squared error for its loss."""

    def __init__(self, network: object, shape: tuple[int, ...], ids: int | None = None) -> None:
        super().__init__(network)
        self.inputs = {"input": Port(shape=("batch", *shape), meaning="the examples", ids=ids)}
        output = Port(shape=("batch", *self.output_shape(self.inputs["input"])), meaning="")
        self.outputs, self.targets = {"output": output}, {"target": output}

    def forward(self, inputs: Tensors) -> Tensors:
        return {"output": self.network(inputs["input"])}

    def loss(self, outputs: Tensors, batch: Tensors) -> Tensor:
        errors = outputs["output"] - batch["target"]
        return (errors * errors).mean()
