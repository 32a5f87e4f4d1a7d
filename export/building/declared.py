"""Builds a model, and reads from its declarations what each graph takes."""

import importlib
import random

import numpy as np
import torch

from export.building.state_names import state_names_of
from export.model import Model, Tensors, declared, features_of
from export.running.parts import parts_of
from export.units.layers import check_layers, free_shape, layers_of
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import (
    NOISE,
    NOISE_LENGTH,
    PEERS,
    PEERS_GRADIENT,
    SUMMARY,
    WEIGHT,
    Blueprint,
    GraphName,
    Layout,
    Port,
    Private,
)
from nightfleet_core.values import Arrays

_STORED_TYPES = (torch.float32, torch.int64, torch.int32, torch.uint8, torch.bool)


def build(blueprint: Blueprint, seed: int) -> Model:
    module, _, name = blueprint.builder.partition(":")
    builder = getattr(importlib.import_module(module), name)
    torch.manual_seed(seed % 2**64)
    # A frozen weight that differs from build to build would have every night start afresh.
    np.random.seed(seed % 2**32)
    random.seed(seed)
    model = builder(**blueprint.arguments)
    if not isinstance(model, Model):
        raise Refusal(f"it makes a {type(model).__name__}. Derive it from export.model.Model.")
    check_model(model)
    return model


def check_model(model: Model) -> None:
    _check_declarations(model)
    check_layers(model)


def layout_of(model: Model) -> Layout:
    private = {
        name: Private(row_shape=tuple(model.get_parameter(name).shape[1:]), deviation=deviation)
        for name, deviation in model.private.items()
    }
    return Layout(
        inputs=dict(model.inputs),
        outputs=dict(model.outputs),
        private=private,
        layers=dict(layers_of(model)),
        features=features_of(model),
        preparation=declared(model, "preparation"),
        draws=parts_of(model).draws,
        idle=parts_of(model).idle,
        state=state_names_of(model),
    )


def shared_weights(model: Model) -> Arrays:
    changing = parts_of(model).changing
    return _arrays({name: each for name, each in changing.items() if name not in model.private})


def frozen_weights(model: Model) -> Arrays:
    return _arrays(parts_of(model).frozen)


def _arrays(tensors: Tensors) -> Arrays:
    return {name: each.detach().contiguous().numpy().copy() for name, each in tensors.items()}


def arguments_of(model: Model, graph: GraphName) -> dict[str, Port]:
    """Everything that a graph is given, weights last."""
    parts = parts_of(model)
    ports = dict(
        features_of(model) if features_of(model) and graph in ("train", "predict") else model.inputs
    )
    if graph == "train":
        ports |= model.targets
        if parts.draws:
            ports[NOISE] = Port(shape=(NOISE_LENGTH,), meaning="uniform from 0 to 1")
    elif graph == "summary":
        del ports[PEERS]
    elif graph == "summary_gradient":
        ports[PEERS_GRADIENT] = ports.pop(PEERS)
    for name in parts.changing:
        shape = free_shape(model, name)
        shape = (model.row_axis, *shape[1:]) if name in model.private else shape
        ports[WEIGHT + name] = Port(shape=shape, meaning="a weight")
    return ports


def _check_declarations(model: Model) -> None:
    weights, features = dict(model.named_parameters()), features_of(model)
    faults = {
        "is not float32. Devices compute in nothing else, so call .float() on the model": [
            name
            for name, each in (*weights.items(), *model.named_buffers())
            if each.dtype not in _STORED_TYPES
        ],
        "has momentum=None, which needs a count of all devices' steps. Give it one, such as 0.1": [
            name
            for name, each in model.named_modules()
            if getattr(each, "running_mean", None) is not None
            and getattr(each, "momentum", 0) is None
        ],
        "is declared private, but is no trained parameter with a row axis": [
            name
            for name in model.private
            if name not in weights or weights[name].ndim == 0 or not weights[name].requires_grad
        ],
        "names both an input and an output or a target. Rename one": [
            name for name in model.inputs if name in model.outputs or name in model.targets
        ],
        'must have the axis "batch" and then fixed lengths, since the model has `features`': [
            name
            for name, port in (features and {**model.inputs, **features}).items()
            if port.shape[:1] != ("batch",) or any(isinstance(n, str) for n in port.shape[1:])
        ],
        "is one of `features`, and also an input or a target. Rename it": [
            name for name in features if name in model.inputs or name in model.targets
        ],
        f"must be an output of a model that has the input `{PEERS}`": [
            SUMMARY for name in model.inputs if name == PEERS and SUMMARY not in model.outputs
        ],
    }
    for fault, names in faults.items():
        if names:
            raise Refusal(f"`{names[0]}` {fault}.")
    if not any(weight.requires_grad for weight in weights.values()):
        raise Refusal("it has no parameter to train. Leave `requires_grad` on for at least one.")
