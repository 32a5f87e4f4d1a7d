"""What each graph computes, in torch. This is what gets traced, and what graphs must match."""

import torch
from torch import Tensor, nn

from export.model import Model, Tensors
from nightfleet_core.models.graphs import (
    GRADIENT,
    LOSS,
    PEERS,
    PEERS_GRADIENT,
    SUMMARY,
    GraphName,
)
from nightfleet_core.values import Arrays


class TorchEngine:
    """An `Engine` that runs the torch model itself."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        results = compute(self._model, graph, _tensors(weights), _tensors(arrays))
        return {name: result.numpy() for name, result in results.items()}


def compute(model: Model, graph: GraphName, weights: Tensors, batch: Tensors) -> Tensors:
    """Run one graph with these weights in place of the model's own."""
    learns = graph in ("train", "summary_gradient")
    weights = {name: weight.detach().requires_grad_(learns) for name, weight in weights.items()}
    replacements = {f"model.{name}": weight for name, weight in weights.items()}
    results = torch.func.functional_call(_Graphs(model), replacements, (graph, weights, batch))
    return {name: result.detach() for name, result in results.items()}


class _Graphs(nn.Module):
    """`functional_call` calls only `forward`, but `loss` and `summary` may read weights too."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, graph: GraphName, weights: Tensors, batch: Tensors) -> Tensors:
        model = self.model
        inputs = {name: batch[name] for name in model.inputs if name in batch}
        sources = {GRADIENT + name: weight for name, weight in weights.items()}
        match graph:
            case "predict" | "release" | "int8":
                outputs = model(inputs)
                return {name: outputs[name] for name in model.outputs}
            case "train":
                if PEERS in inputs:
                    peers = inputs[PEERS].detach().requires_grad_()
                    sources[PEERS_GRADIENT] = inputs[PEERS] = peers
                targets = {name: batch[name] for name in model.targets}
                loss = model.loss(model(inputs), targets | inputs)
                return {LOSS: loss, **_gradients(loss, sources)}
            case "summary":
                return {SUMMARY: model.summary(inputs)}
            case "summary_gradient":
                return _gradients(model.summary(inputs), sources, batch[PEERS_GRADIENT])


def _gradients(result: Tensor, sources: Tensors, upstream: Tensor | None = None) -> Tensors:
    found = torch.autograd.grad(result, list(sources.values()), upstream, materialize_grads=True)
    return dict(zip(sources, found, strict=True))


def _tensors(arrays: Arrays) -> Tensors:
    return {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
