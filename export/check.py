"""Holds compiled graphs against torch, at other sizes than they were traced with."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from export.declared import arguments_of, shared_weights
from export.model import Model
from export.torch_engine import TorchEngine
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import SUMMARY, WEIGHT, GraphName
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
        for graph in graphs:
            weights, arrays = example(model, graph, lengths)
            if graph == "release":
                found = Session(assemble(graphs[graph], weights, {})).run(arrays)
            else:
                found = engine.run(graph, weights, arrays)
            expected = reference.run(graph, weights, arrays)
            if fault := _difference(found, expected):
                raise Refusal(
                    f"its `{graph}` graph does not match torch at {_spelled(lengths)}: {fault}. "
                    "A model must not draw random numbers, or branch on a free axis's length."
                )
            if graph == "summary":
                whole = reference.run("predict", *example(model, "predict", lengths))
                if _difference(expected, whole):
                    raise Refusal(f"its output `{SUMMARY}` is not what its `summary` method gives.")


def example(model: Model, graph: GraphName, lengths: Lengths) -> tuple[Arrays, Arrays]:
    """Random weights and arrays for a graph. Each is the same in every graph that takes it."""
    initial = shared_weights(model)
    weights, arrays = {}, {}
    for name, axes in arguments_of(model, graph).items():
        rng = rng_for("check", name)
        shape = [lengths[axis] if isinstance(axis, str) else axis for axis in axes]
        if name.startswith(WEIGHT):
            # A layer that starts at zero would hide every fault below it.
            name = name.removeprefix(WEIGHT)
            weights[name] = np.asarray(initial.get(name, 0) + rng.normal(0, 0.05, shape), "float32")
        else:
            # Positive, since models take logarithms of shares.
            arrays[name] = np.asarray(rng.uniform(0.1, 1, shape), "float32")
    return weights, arrays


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
    for name, array in expected.items():
        if not np.isfinite(array).all():
            raise Refusal(
                f"torch itself gives `{name}` values that are not finite, for inputs between 0.1 "
                "and 1, so its graphs cannot be checked. Guard its logarithms and divisions."
            )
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
