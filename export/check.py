"""Holds compiled graphs against torch, at other sizes than they were traced with."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from export.declared import arguments_of, shared_weights
from export.model import Model
from export.torch_engine import TorchEngine
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import PEERS, PEERS_GRADIENT, SUMMARY, WEIGHT, GraphName
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.runtime import OnnxEngine, Session
from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Arrays

# Of an array's largest value. Rounding stays far below this, and a wrong operator far above.
_TOLERANCE = 1e-3
_NEGLIGIBLE = 1e-6  # of the largest value in any result: what terms that cancel may leave behind
_LONGEST_AXIS = 5000

Lengths = Mapping[str, int]


def check(model: Model, graphs: Mapping[GraphName, bytes], thresholds: Collection[int]) -> None:
    engine, reference = OnnxEngine(graphs), TorchEngine(model)
    for lengths in _lengths_to_try(model, thresholds):
        weights, arrays = example(model, lengths)
        expected = {graph: reference.run(graph, weights, arrays) for graph in graphs}
        for graph in graphs:
            if graph == "release":
                found = Session(assemble(graphs[graph], weights, {})).run(arrays)
            else:
                found = engine.run(graph, weights, arrays)
            if fault := _difference(found, expected[graph]):
                raise Refusal(
                    f"its `{graph}` graph does not match torch at {_spelled(lengths)}: {fault}. "
                    "A model must not draw random numbers, or branch on a free axis's length."
                )
        if "summary" in graphs and _difference(expected["summary"], expected["predict"]):
            raise Refusal(f"its output `{SUMMARY}` is not what its `summary` method gives.")


def example(model: Model, lengths: Lengths) -> tuple[Arrays, Arrays]:
    """Random weights and arrays for any of the model's graphs, on which torch stays finite."""
    rng, initial = rng_for("check"), shared_weights(model)
    shapes = arguments_of(model, "train")
    if PEERS in shapes:
        shapes = {**shapes, PEERS_GRADIENT: shapes[PEERS]}
    weights, numbers, shares = {}, {}, {}
    for name, axes in shapes.items():
        shape = [lengths[axis] if isinstance(axis, str) else axis for axis in axes]
        if name.startswith(WEIGHT):
            # A layer that starts at zero would hide every fault below it.
            name = name.removeprefix(WEIGHT)
            weights[name] = np.asarray(initial.get(name, 0) + rng.normal(0, 0.05, shape), "float32")
        else:
            # Models take logarithms, of an input or of what its shares leave of 1.
            numbers[name] = np.asarray(rng.uniform(0.1, 1, shape), "float32")
            shares[name] = numbers[name] / math.prod(axis for axis in axes if isinstance(axis, int))
    for arrays in (numbers, shares):
        results = (TorchEngine(model).run(graph, weights, arrays) for graph in ("train", "predict"))
        if all(np.isfinite(array).all() for result in results for array in result.values()):
            return weights, arrays
    raise Refusal(
        "torch itself gives values that are not finite, for inputs between 0 and 1, so its graphs "
        "cannot be checked. Guard its logarithms and divisions."
    )


def _lengths_to_try(model: Model, thresholds: Collection[int]) -> Iterator[Lengths]:
    shapes = arguments_of(model, "train").values()
    axes = sorted({axis for shape in shapes for axis in shape if isinstance(axis, str)})
    usual = {axis: 3 + 2 * index for index, axis in enumerate(axes)}
    yield usual
    if len(axes) > 1:
        yield dict.fromkeys(axes, 1)
    # A trace holds one side of each branch, so try the lengths that would take the other.
    edges = {number + side for number in thresholds for side in (-1, 0, 1)}
    for length in sorted(edges | {1}):
        if 1 <= length <= _LONGEST_AXIS:
            yield from (usual | {axis: length} for axis in axes)


def _difference(found: Arrays, expected: Arrays) -> str | None:
    sizes = {name: float(np.abs(array).max(initial=0)) for name, array in expected.items()}
    for name, array in found.items():
        if array.shape != expected[name].shape:
            return f"`{name}` has the shape {array.shape}, not {expected[name].shape}"
        gap = np.abs(array - expected[name]).max(initial=0)
        if not gap <= _TOLERANCE * sizes[name] + _NEGLIGIBLE * max(sizes.values()):
            return f"`{name}` is off by {gap:.3g}, where its values reach {sizes[name]:.3g}"
    return None


def _spelled(lengths: Lengths) -> str:
    return ", ".join(f"{axis} {length}" for axis, length in lengths.items()) or "its fixed sizes"
