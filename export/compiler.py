"""From a torch model to checked graphs."""

import onnx

from export.building.declared import arguments_of, frozen_weights, layout_of, shared_weights
from export.checking.check import check
from export.model import Model, Tensors, features_of
from export.operators import RULES
from export.running.parts import parts_of
from export.running.torch_engine import compute
from export.tracing.faults import explain
from export.tracing.record import trace
from export.tracing.trace import Trace
from export.units.layers import (
    FixedWidths,
    check_widths_stay_free,
    declared_layers,
    layers_of,
    leave_out,
)
from export.writing.counting import costs_of
from export.writing.int8 import int8_graph
from export.writing.translate import translate
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS, PEERS, SUMMARY, WEIGHT, Compiled, GraphName
from nightfleet_core.models.onnx_file import readers

_WIDTHS = (
    "Pruning gives each of `layers` any width, so list every weight that touches its units, "
    "and take widths from the weights' shapes."
)


def compile_graphs(model: Model) -> dict[GraphName, bytes]:
    return compile_model(model).graphs


def compile_model(model: Model) -> Compiled:
    """A layer that was found, and not declared, never makes a model fail: it stays whole."""
    while declared_layers(model) is None and (found := layers_of(model)):
        try:
            return _compile(model)
        except FixedWidths as refusal:
            leave_out(model, refusal.layers, "it compiles with one number of units only.")
        except Exception as error:
            leave_out(model, found, f"the model does not compile pruned: {explain(error)}")
    return _compile(model)


def _compile(model: Model) -> Compiled:
    names: list[GraphName] = ["predict", "train"]
    if PEERS in model.inputs:
        names += ["summary", "summary_gradient"]
    if features_of(model):
        names += ["features", "release"]
    traces = {name: trace_of(model, name) for name in names}
    graphs: dict[GraphName, bytes] = {
        name: translate(traces[name], name) for name in names if name != "release"
    }
    graphs["release"] = translate(traces.get("release", traces["predict"]), "release", model.inputs)
    check(model, graphs, {point for each in traces.values() for point in each.turning_points})
    frozen, shared = frozen_weights(model), shared_weights(model)
    # Scoring it would take exchanges of its own, which one device cannot ask for.
    weights = frozen | shared
    if features_of(model):
        # Only the frozen part is rounded, so that its features can be kept as the float ones are.
        weights = {name: weights[name] for name in readers(graphs["features"])}
        if int8 := int8_graph(graphs["features"], weights):
            graphs["int8_features"] = int8
    if PEERS not in model.inputs and (int8 := int8_graph(graphs["release"], weights)):
        graphs["int8"] = int8
    return Compiled(layout_of(model), graphs, shared, frozen, costs_of(model, traces))


def trace_of(model: Model, graph: GraphName) -> Trace:
    def run(arguments: Tensors) -> Tensors:
        given = (name for name in arguments if name.startswith(WEIGHT))
        weights = {name.removeprefix(WEIGHT): arguments[name] for name in given}
        return compute(model, graph, weights, arguments)

    frozen = {WEIGHT + name: each for name, each in parts_of(model).frozen.items()}
    try:
        traced = trace(model, run, arguments_of(model, graph), frozen, kept=RULES)
    except RuntimeError as error:
        if declared_layers(model):
            error.add_note(_WIDTHS)
        raise
    check_widths_stay_free(model, traced)
    _check_shapes(model, traced)
    if graph == "features":
        _check_is_frozen(traced)
    return traced


def _check_is_frozen(traced: Trace) -> None:
    declared = onnx.load_from_string(translate(traced, "features")).graph.input
    if trained := [port.name for port in declared if port.name.startswith(WEIGHT)]:
        raise Refusal(
            f"its `extract` reads `{trained[0].removeprefix(WEIGHT)}`, which training changes. "
            "Freeze it, or use it in `forward`."
        )


def _check_shapes(model: Model, traced: Trace) -> None:
    ports = {**features_of(model), **model.outputs}
    promised = {name: port.shape for name, port in ports.items()} | {LOSS: ()}
    if PEERS in model.inputs:
        promised[SUMMARY] = model.inputs[PEERS].shape
    for name, slot in traced.outputs.items():
        found = ", ".join(map(str, slot.shape))
        wanted = ", ".join(map(str, promised.get(name, slot.shape)))
        if found != wanted:
            raise Refusal(f"`{name}` has the shape ({found}), but is declared as ({wanted}).")
