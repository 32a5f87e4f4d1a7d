"""Builds a model, and reads from its declarations what each graph takes."""

import importlib

import torch

from export.layers import check_layers, free_shape
from export.model import Model
from export.trace import Shapes
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import (
    PEERS,
    PEERS_GRADIENT,
    SUMMARY,
    WEIGHT,
    Blueprint,
    GraphName,
    Layout,
    Private,
)
from nightfleet_core.values import Arrays


def build(blueprint: Blueprint, seed: int) -> Model:
    module, _, name = blueprint.builder.partition(":")
    builder = getattr(importlib.import_module(module), name)
    torch.manual_seed(seed % 2**64)
    model = builder(**blueprint.arguments)
    if not isinstance(model, Model):
        raise Refusal(f"it makes a {type(model).__name__}. Derive it from export.model.Model.")
    _check_declarations(model)
    check_layers(model)
    return model


def layout_of(model: Model) -> Layout:
    private = {
        name: Private(row_shape=tuple(model.get_parameter(name).shape[1:]), deviation=deviation)
        for name, deviation in model.private.items()
    }
    return Layout(
        inputs=dict(model.inputs),
        outputs=dict(model.outputs),
        private=private,
        layers=dict(model.layers),
    )


def shared_weights(model: Model) -> Arrays:
    return {
        name: weight.detach().contiguous().numpy().copy()
        for name, weight in model.named_parameters()
        if name not in model.private
    }


def arguments_of(model: Model, graph: GraphName) -> Shapes:
    """The shape of everything that a graph is given, weights last."""
    shapes = {name: port.shape for name, port in model.inputs.items()}
    if graph == "train":
        shapes |= {name: port.shape for name, port in model.targets.items()}
    elif graph == "summary":
        del shapes[PEERS]
    elif graph == "summary_gradient":
        shapes[PEERS_GRADIENT] = shapes.pop(PEERS)
    for name, _ in model.named_parameters():
        shape = free_shape(model, name)
        shapes[WEIGHT + name] = (model.row_axis, *shape[1:]) if name in model.private else shape
    return shapes


def _check_declarations(model: Model) -> None:
    weights = dict(model.named_parameters())
    faults = {
        "is a buffer. Make it a parameter, an input or a plain attribute": [
            name for name, _ in model.named_buffers()
        ],
        "is not float32. Devices compute in nothing else": [
            name for name, weight in weights.items() if weight.dtype != torch.float32
        ],
        "is frozen, but every parameter is trained. Detach it where it is used": [
            name for name, weight in weights.items() if not weight.requires_grad
        ],
        "is declared private, but is no parameter with a row axis": [
            name for name in model.private if name not in weights or weights[name].ndim == 0
        ],
        "names both an input and an output or a target. Rename one": [
            name for name in model.inputs if name in model.outputs or name in model.targets
        ],
        f"must be an output of a model that has the input `{PEERS}`": [
            SUMMARY for name in model.inputs if name == PEERS and SUMMARY not in model.outputs
        ],
    }
    for fault, names in faults.items():
        if names:
            raise Refusal(f"`{names[0]}` {fault}.")
