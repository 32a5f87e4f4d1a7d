"""Turns a trace into an ONNX file."""

from collections.abc import Collection

import numpy as np
from onnx import NodeProto, ValueInfoProto, helper

from export.operators import RULES
from export.operators.writer import Unsupported, Writer
from export.tracing.trace import Call, Slot, Trace
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import GRADIENT

# Old enough for every onnxruntime that an agent may have.
IR_VERSION = 10
OPSET = 18


def translate(trace: Trace, name: str, inputs: Collection[str] | None = None) -> bytes:
    """The graph declares `inputs`, or else those of the trace's inputs that it reads."""
    writer = Writer(
        learns=any(port.startswith(GRADIENT) for port in trace.outputs),
        is_release=name == "release",
    )
    for port, slot in trace.inputs.items():
        writer.add_input(port, slot)
    for slot_name, array in trace.constants.items():
        writer.names[slot_name] = writer.constant(array, array.dtype.name)
    for call in trace.calls:
        try:
            _write(writer, call)
        except Unsupported as refusal:
            raise Refusal(f"{refusal} {call.origin}".strip()) from None
    for port, slot in trace.outputs.items():
        writer.add_output(port, slot)

    nodes, constants, read = writer.needed_for(trace.outputs)
    declared = read - {*trace.frozen} if inputs is None else inputs
    graph = helper.make_graph(
        _earliest_output_last(nodes, len(trace.outputs)) if writer.learns else nodes,
        name,
        [_port(port, slot, slot.dtype) for port, slot in trace.inputs.items() if port in declared],
        [_port(port, slot, "float32") for port, slot in trace.outputs.items()],
        constants,
    )
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="nightfleet",
    )
    return bytes(model.SerializeToString())


def _write(writer: Writer, call: Call) -> None:
    if call.operator not in RULES:
        raise Unsupported(f"torch's operator `{call.operator}`")
    written = RULES[call.operator](writer, call.result, *call.arguments, **call.options)
    if isinstance(call.result, Slot):
        writer.fill(call.result, str(written))
    else:
        # A gradient that nothing needs has no slot.
        for slot, name in zip(call.result, written, strict=True):
            if slot is not None:
                writer.fill(slot, name)


def _earliest_output_last(nodes: list[NodeProto], count: int) -> list[NodeProto]:
    """onnxruntime starts from the last node that nothing reads, and runs what that one needs.

    Left as written, it would start with the first layer's gradient, and keep all that the other
    layers' need until the end. The last `count` nodes name the outputs.
    """
    steps, ends = nodes[:-count], nodes[-count:]
    inner = (each for node in steps for part in node.attribute for each in part.g.node)
    read = {name for node in (*steps, *inner) for name in node.input}
    places = {name: place for place, node in enumerate(steps) for name in node.output}
    last = [(place, node) for place, node in enumerate(steps) if read.isdisjoint(node.output)]
    last += [(places.get(node.input[0], -1), node) for node in ends]
    first = [node for node in steps if not read.isdisjoint(node.output)]
    return first + [node for _, node in sorted(last, key=lambda pair: -pair[0])]


def _port(name: str, slot: Slot, dtype: str) -> ValueInfoProto:
    shape = [length if isinstance(length, int) else str(length) for length in slot.shape]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
