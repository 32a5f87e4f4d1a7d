"""Holds compiled graphs against torch, at other sizes than they were traced with."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from export.building.declared import arguments_of, frozen_weights, shared_weights
from export.checking.inputs import Lengths, disturbed, inputs_to_try, shape_of
from export.model import Model, features_of
from export.running.parts import parts_of
from export.running.torch_engine import TorchEngine
from export.units.layers import whole_widths
from nightfleet_core.errors import Refusal
from nightfleet_core.models.formulas import axes_in
from nightfleet_core.models.graphs import (
    GRADIENT,
    PEERS,
    PEERS_GRADIENT,
    SUMMARY,
    WEIGHT,
    GraphName,
)
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.pruning import MAX_RATIO, kept_units
from nightfleet_core.models.runtime import OnnxEngine, Session
from nightfleet_core.models.statistics import is_statistic
from nightfleet_core.seeds import rng_for
from nightfleet_core.values import Arrays

# Of an array's largest value. Rounding mostly stays far below this, and a wrong operator far above.
_TOLERANCE = 1e-3
_NEGLIGIBLE = 1e-6  # of the largest value in any result: what terms that cancel may leave behind
# A deep network magnifies rounding. So a result may also be off by some times as much as torch's
# own moves, when each weight is nudged in its last digits.
_NUDGE, _TIMES_TORCHS_OWN = 1e-6, 4
# Rounding can put a number on the other side of a kink, such as relu's. A real fault shows again.
_DRAWS = 3
_MOST_NUMBERS = 2**22  # in one input of a check

Results = dict[GraphName, Arrays]


def check(
    model: Model, graphs: Mapping[GraphName, bytes], turning_points: Collection[tuple[str, int]]
) -> None:
    comparison = Comparison(model, graphs)
    for lengths in _lengths_to_try(model, turning_points):
        faults = (comparison.fault(lengths, draw) for draw in range(_DRAWS))
        try:
            if (fault := next(faults)) and all(faults):
                raise Refusal(fault)
        except (IndexError, RuntimeError, ValueError):
            # After a bare `squeeze()` torch may fail on one example. A graph keeps the batch.
            if lengths.get("batch") != 1:
                raise


@dataclass
class Comparison:
    """A model and its graphs, to be run side by side."""

    model: Model
    graphs: Mapping[GraphName, bytes]

    def __post_init__(self) -> None:
        self._frozen = frozen_weights(self.model)
        self._engine = OnnxEngine(self.graphs, frozen=lambda: self._frozen)
        self._is_as_loaded = False

    def fault(self, lengths: Lengths, draw: int) -> str | None:
        weights, arrays, expected = _example(self.model, lengths, draw, self.graphs)
        for name, buffer in self.model.named_buffers():
            frozen = self._frozen.get(name)
            if frozen is not None and buffer.numpy(force=True).tobytes() != frozen.tobytes():
                return (
                    f"its buffer `{name}` changes for some inputs only, or in `eval()`. A running "
                    "statistic must change in every training step, and nowhere else."
                )
        for graph, wanted in expected.items():
            found = self._run(graph, weights, arrays)
            if _difference(found, wanted, wanted):
                nudged = TorchEngine(self.model).run(graph, _nudged(weights), arrays)
                if difference := _difference(found, wanted, nudged):
                    return (
                        f"its `{graph}` graph does not match torch at {_spelled(lengths)}: "
                        f"{difference}. A model must not branch on a free axis's length, keep "
                        "state outside its buffers, or take random numbers from outside torch."
                    )
        if "summary" in expected:
            summary = expected["summary"]
            if _difference(summary, expected["predict"], expected["predict"]):
                return f"its output `{SUMMARY}` is not what its `summary` method gives."
        return self._fault_once_loaded(weights, arrays, expected["release"])

    def _fault_once_loaded(self, weights: Arrays, arrays: Arrays, expected: Arrays) -> str | None:
        """Graphs and their reference both swap the module's weights, so both may miss one."""
        own = parts_of(self.model).changing
        if self._is_as_loaded or any(weights[name].shape != own[name].shape for name in own):
            return None
        loaded = TorchEngine(self.model).answer_once_loaded(weights, self._frozen, arrays)
        if difference := _difference(loaded, expected, expected):
            return (
                f"it answers otherwise once weights are loaded into it: {difference}. Read each "
                "weight from its module in `forward`. Do not keep one in a plain list or a "
                "closure (use nn.ParameterList), or merge weights in `eval()`."
            )
        self._is_as_loaded = True
        return None

    def _run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        if graph == "release":
            return Session(assemble(self.graphs[graph], self._frozen | weights, {})).run(arrays)
        return self._engine.run(graph, weights, arrays)


def gradient_error(found: Arrays, expected: Arrays) -> float:
    """The length of the difference between two steps' gradients, as a share of the second's."""
    names = [name for name in expected if name.startswith(GRADIENT)]
    gap = math.hypot(*(np.linalg.norm(found[name] - expected[name]) for name in names))
    return gap / (math.hypot(*(np.linalg.norm(expected[name]) for name in names)) or 1)


def example(model: Model, lengths: Lengths, draw: int = 0) -> tuple[Arrays, Arrays]:
    """Random weights and arrays for any of the model's graphs, on which torch stays finite.

    A prunable layer that `lengths` leaves out is whole.
    """
    return _example(model, lengths, draw, ("train", "predict"))[:2]


def _example(
    model: Model, lengths: Lengths, draw: int, graphs: Collection[GraphName]
) -> tuple[Arrays, Arrays, Results]:
    rng, initial = rng_for("check", draw), shared_weights(model)
    lengths, weights = {**whole_widths(model), **lengths}, {}
    for key, port in arguments_of(model, "train").items():
        if (name := key.removeprefix(WEIGHT)) != key:
            shape = shape_of(port, lengths)
            start = initial[name][tuple(map(slice, shape))] if name in initial else np.zeros(shape)
            weights[name] = disturbed(start, rng, keeps_sign=is_statistic(name))
    return weights, *finite_example(model, weights, lengths, graphs, draw)


def finite_example(
    model: Model, weights: Arrays, lengths: Lengths, graphs: Collection[GraphName], draw: int = 0
) -> tuple[Arrays, Results]:
    """Random arrays for which torch gives finite results with these weights, and those results."""
    rng, given = rng_for("inputs", draw), {**model.inputs, **arguments_of(model, "train")}
    ports = {name: port for name, port in given.items() if not name.startswith(WEIGHT)}
    if PEERS in ports:
        ports[PEERS_GRADIENT] = ports[PEERS]
    kinds = inputs_to_try(model, ports, lengths, rng)
    for arrays, is_last in zip(kinds, (False, False, True), strict=True):
        try:
            results = _torchs_results(model, graphs, weights, arrays)
        except (IndexError, RuntimeError):
            if is_last:
                raise
            continue
        if all(np.isfinite(each).all() for result in results.values() for each in result.values()):
            return arrays, results
    raise Refusal(
        "torch itself gives values that are not finite, for inputs between 0 and 1, so its graphs "
        "cannot be checked. Guard its logarithms and divisions."
    )


def _torchs_results(
    model: Model, graphs: Collection[GraphName], weights: Arrays, arrays: Arrays
) -> Results:
    engine, results = TorchEngine(model), Results()
    for graph in graphs:
        if graph == "release" and not features_of(model):
            results[graph] = results["predict"]
            continue
        try:
            results[graph] = engine.run(graph, weights, arrays)
        except ValueError as error:
            if "more than 1" not in str(error):  # batch norm cannot train on one example
                raise
    return results


def _nudged(weights: Arrays) -> Arrays:
    rng = rng_for("nudge")
    return {
        name: each * (1 + np.float32(_NUDGE) * (2 * rng.random(each.shape, np.float32) - 1))
        for name, each in weights.items()
    }


def _lengths_to_try(model: Model, turning_points: Collection[tuple[str, int]]) -> Iterator[Lengths]:
    ports, widths = arguments_of(model, "train").values(), whole_widths(model)
    axes = axes_in(axis for port in ports for axis in port.shape)
    others = [axis for axis in axes if axis not in widths]
    usual = {axis: 3 + 2 * index for index, axis in enumerate(others)}
    usual |= {
        axis: min(3 + 2 * index, widths[axis]) for index, axis in enumerate(widths, len(others))
    }
    yield usual
    if widths:
        yield usual | widths
    # Batch norm over one unit leaves gradients of mere rounding, so only where a ratio leads to it.
    if lone := [axis for axis, units in widths.items() if kept_units(units, MAX_RATIO) == 1]:
        yield usual | dict.fromkeys(lone, 1)
    if len(others) > 1:
        yield usual | dict.fromkeys(others, 1)
    # A trace holds one side of each branch, so try the lengths that would take the other.
    for axis, length in [*((axis, 1) for axis in others), *sorted(turning_points)]:
        lengths = usual | {axis: length}
        largest = max(math.prod(shape_of(port, lengths)) for port in model.inputs.values())
        if length <= widths.get(axis, length) and (length == 1 or largest <= _MOST_NUMBERS):
            yield lengths


def _difference(found: Arrays, expected: Arrays, nudged: Arrays) -> str | None:
    sizes = {name: float(np.abs(array).max(initial=0)) for name, array in expected.items()}
    tolerance = _TOLERANCE
    if nudged is not expected:
        tolerance += _TIMES_TORCHS_OWN * gradient_error(nudged, expected)
    for name, array in found.items():
        # Of one example, a bare `squeeze()` drops the batch in torch, and not in a graph.
        if array.squeeze().shape != expected[name].squeeze().shape:
            return f"`{name}` has the shape {array.shape}, not {expected[name].shape}"
        gap = np.abs(array.squeeze() - expected[name].squeeze()).max(initial=0)
        allowed = tolerance * sizes[name] + _NEGLIGIBLE * max(sizes.values())
        if not gap <= allowed and not gap <= allowed + _TIMES_TORCHS_OWN * np.abs(
            nudged[name] - expected[name]
        ).max(initial=0):
            return f"`{name}` is off by {gap:.3g}, where its values reach {sizes[name]:.3g}"
    return None


def _spelled(lengths: Lengths) -> str:
    some = [f"{axis} {length}" for axis, length in lengths.items()]
    return ", ".join(some[:4]) or "its fixed sizes"
