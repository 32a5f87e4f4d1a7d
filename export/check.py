"""Holds compiled graphs against torch, at other sizes than they were traced with."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from export.declared import arguments_of, shared_weights
from export.layers import whole_widths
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
# Rounding can put a number on the other side of a kink, such as relu's. A real fault shows again.
_DRAWS = 3

Lengths = Mapping[str, int]


def check(model: Model, graphs: Mapping[GraphName, bytes], thresholds: Collection[int]) -> None:
    engine = OnnxEngine(graphs)
    for lengths in _lengths_to_try(model, thresholds):
        faults = (_fault(model, graphs, engine, lengths, draw) for draw in range(_DRAWS))
        if (fault := next(faults)) and all(faults):
            raise Refusal(fault)


def _fault(
    model: Model, graphs: Mapping[GraphName, bytes], engine: OnnxEngine, lengths: Lengths, draw: int
) -> str | None:
    weights, arrays = example(model, lengths, draw)
    expected = {graph: TorchEngine(model).run(graph, weights, arrays) for graph in graphs}
    for graph in graphs:
        if graph == "release":
            found = Session(assemble(graphs[graph], weights, {})).run(arrays)
        else:
            found = engine.run(graph, weights, arrays)
        if difference := _difference(found, expected[graph]):
            return (
                f"its `{graph}` graph does not match torch at {_spelled(lengths)}: {difference}. "
                "A model must not draw random numbers, or branch on a free axis's length."
            )
    if "summary" in graphs and _difference(expected["summary"], expected["predict"]):
        return f"its output `{SUMMARY}` is not what its `summary` method gives."
    return None


def example(model: Model, lengths: Lengths, draw: int = 0) -> tuple[Arrays, Arrays]:
    """Random weights and arrays for any of the model's graphs, on which torch stays finite.

    A prunable layer that `lengths` leaves out is whole.
    """
    rng, initial = rng_for("check", draw), shared_weights(model)
    shapes, lengths = arguments_of(model, "train"), {**whole_widths(model), **lengths}
    if PEERS in shapes:
        shapes = {**shapes, PEERS_GRADIENT: shapes[PEERS]}
    weights, numbers, shares = {}, {}, {}
    for name, axes in shapes.items():
        shape = [lengths[axis] if isinstance(axis, str) else axis for axis in axes]
        if name.startswith(WEIGHT):
            # A layer that starts at zero would hide every fault below it.
            name = name.removeprefix(WEIGHT)
            start = initial[name][tuple(map(slice, shape))] if name in initial else 0
            weights[name] = np.asarray(start + rng.normal(0, 0.05, shape), "float32")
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
    longest = dict.fromkeys(axes, _LONGEST_AXIS) | whole_widths(model)
    usual = {axis: min(3 + 2 * index, longest[axis]) for index, axis in enumerate(axes)}
    yield usual
    if model.layers:
        yield usual | whole_widths(model)
    if len(axes) > 1:
        yield dict.fromkeys(axes, 1)
    # A trace holds one side of each branch, so try the lengths that would take the other.
    edges = {number + side for number in thresholds for side in (-1, 0, 1)}
    for length in sorted(edges | {1}):
        yield from (usual | {axis: length} for axis in axes if 1 <= length <= longest[axis])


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
