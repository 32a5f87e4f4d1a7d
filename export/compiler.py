"""From a torch model to checked graphs."""

from export.check import check
from export.declared import arguments_of, shared_weights
from export.int8 import int8_graph
from export.layers import check_widths_stay_free
from export.model import Model, Tensors
from export.operators import RULES
from export.torch_engine import compute
from export.trace import Trace
from export.tracing import trace
from export.translate import translate
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import LOSS, PEERS, SUMMARY, WEIGHT, GraphName

_WIDTHS = (
    "Pruning gives each of `layers` any width, so list every weight that touches its units, "
    "and take widths from the weights' shapes."
)


def compile_graphs(model: Model) -> dict[GraphName, bytes]:
    names: list[GraphName] = ["predict", "train"]
    if PEERS in model.inputs:
        names += ["summary", "summary_gradient"]
    traces = {name: _trace(model, name) for name in names}
    graphs = {name: translate(traces[name], name) for name in names}
    graphs["release"] = translate(traces["predict"], "release", inputs=model.inputs)
    check(model, graphs, {number for each in traces.values() for number in each.thresholds})
    # Scoring it would take exchanges of its own, which one device cannot ask for.
    if PEERS not in model.inputs and (int8 := int8_graph(graphs["release"], shared_weights(model))):
        graphs["int8"] = int8
    return graphs


def _trace(model: Model, graph: GraphName) -> Trace:
    def run(arguments: Tensors) -> Tensors:
        weights = {name: arguments[WEIGHT + name] for name, _ in model.named_parameters()}
        return compute(model, graph, weights, arguments)

    try:
        traced = trace(run, arguments_of(model, graph), kept=RULES)
    except RuntimeError as error:
        if model.layers:
            error.add_note(_WIDTHS)
        raise
    check_widths_stay_free(model, traced)
    _check_shapes(model, traced)
    return traced


def _check_shapes(model: Model, traced: Trace) -> None:
    promised = {name: port.shape for name, port in model.outputs.items()} | {LOSS: ()}
    if PEERS in model.inputs:
        promised[SUMMARY] = model.inputs[PEERS].shape
    for name, slot in traced.outputs.items():
        found = ", ".join(map(str, slot.shape))
        wanted = ", ".join(map(str, promised.get(name, slot.shape)))
        if found != wanted:
            raise Refusal(f"`{name}` has the shape ({found}), but is declared as ({wanted}).")
