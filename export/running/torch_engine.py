"""What each graph computes, in torch. This is what gets traced, and what graphs must match."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from export.model import Model, Tensors, features_of
from export.running.noise import Drawing
from export.running.parts import COUNTER, call_with, evaluating, parts_of, training
from export.running.widths import fitted_to_widths
from nightfleet_core.models.graphs import (
    GRADIENT,
    LOSS,
    NOISE,
    PEERS,
    PEERS_GRADIENT,
    SUMMARY,
    GraphName,
)
from nightfleet_core.models.statistics import STATISTIC
from nightfleet_core.values import Arrays


class TorchEngine:
    """An `Engine` that runs the torch model itself."""

    def __init__(self, model: Model) -> None:
        self._model = model
        ports = {**model.inputs, **model.targets}
        self._types = {name: getattr(torch, port.dtype) for name, port in ports.items()}

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        results = compute(self._model, graph, self._tensors(weights), self._tensors(arrays))
        return {name: result.numpy() for name, result in results.items()}

    def answer_once_loaded(self, weights: Arrays, frozen: Arrays, arrays: Arrays) -> Arrays:
        """What its user gets, who loads these whole weights into the module and calls `eval()`.

        `frozen` must be the module's own: they are put back, in case `eval()` has changed them.
        """
        model, parts = self._model, parts_of(self._model)
        own = {name: each.detach().numpy().copy() for name, each in parts.changing.items()}

        def load(values: Arrays) -> None:
            model.train()
            for name, tensor in (parts.changing | parts.frozen).items():
                tensor.detach().numpy()[...] = values[name]

        with evaluating(model), Drawing(None), sdpa_kernel(SDPBackend.MATH), torch.no_grad():
            try:
                load(weights | frozen)
                results = _Graphs(model).eval()("release", {}, self._tensors(arrays))
                return {name: each.detach().numpy().copy() for name, each in results.items()}
            finally:
                load(own | frozen)

    def _tensors(self, arrays: Arrays) -> Tensors:
        return {
            name: torch.tensor(array, dtype=self._types.get(name, torch.float32))
            for name, array in arrays.items()
        }


def compute(model: Model, graph: GraphName, weights: Tensors, batch: Tensors) -> Tensors:
    """Run one graph with these weights in place of the model's own."""
    parts, learns = parts_of(model), graph in ("train", "summary_gradient")
    trained = {name: weights[name].detach().requires_grad_(learns) for name in parts.trained}
    statistics = {name.removeprefix(STATISTIC): weights[name].clone() for name in parts.statistics}
    counters = {name: None for name, _ in model.named_buffers() if name.endswith(COUNTER)}
    frozen = {name: weights[name] for name in parts.frozen if name in weights}
    replaced = {**trained, **statistics, **counters, **frozen}
    with ExitStack() as modes:
        modes.enter_context(training(model) if graph == "train" else evaluating(model))
        if parts.draws:
            modes.enter_context(Drawing(batch[NOISE] if graph == "train" else None))
            modes.enter_context(sdpa_kernel(SDPBackend.MATH))
        results = call_with(_Graphs(model), replaced, graph, trained, batch)
    return {name: each.detach() if each.requires_grad else each for name, each in results.items()}


class _Graphs(nn.Module):
    """`functional_call` calls only `forward`, but `loss` and `summary` may read weights too."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, graph: GraphName, weights: Tensors, batch: Tensors) -> Tensors:
        with fitted_to_widths(self.model):
            return self._compute(graph, weights, batch)

    def _compute(self, graph: GraphName, weights: Tensors, batch: Tensors) -> Tensors:
        model, features = self.model, features_of(self.model)
        inputs = {name: batch[name] for name in model.inputs if name in batch}
        if features and graph in ("train", "predict"):
            inputs = {name: batch[name] for name in features}
        elif features:
            inputs = model.extract(inputs)
        sources = {GRADIENT + name: weight for name, weight in weights.items()}
        match graph:
            case "features" | "int8_features":
                return {name: inputs[name] for name in features}
            case "predict" | "release" | "int8":
                outputs = model(inputs)
                return {name: outputs[name] for name in model.outputs}
            case "train":
                if PEERS in inputs:
                    peers = inputs[PEERS].detach().requires_grad_()
                    sources[PEERS_GRADIENT] = inputs[PEERS] = peers
                targets = {name: batch[name] for name in model.targets}
                loss = model.loss(model(inputs), targets | inputs)
                gradients = self._gradients(loss, sources) if torch.is_grad_enabled() else {}
                return {LOSS: loss, **gradients, **self._statistics()}
            case "summary":
                return {SUMMARY: model.summary(inputs)}
            case "summary_gradient":
                return self._gradients(model.summary(inputs), sources, batch[PEERS_GRADIENT])

    def _statistics(self) -> Tensors:
        names = parts_of(self.model).statistics
        return {name: self.model.get_buffer(name.removeprefix(STATISTIC)) for name in names}

    def _gradients(
        self, result: Tensor, sources: Tensors, upstream: Tensor | None = None
    ) -> Tensors:
        """Those of statistics are zero, so that a method finds one for each of its weights."""
        found = torch.autograd.grad(result, [*sources.values()], upstream, materialize_grads=True)
        zeros = {
            GRADIENT + name: torch.zeros_like(each) for name, each in self._statistics().items()
        }
        dense = (each.to_dense() if each.is_sparse else each for each in found)
        return dict(zip(sources, dense, strict=True)) | zeros
