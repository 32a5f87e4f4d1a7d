"""Turns a trace into an ONNX file."""

from collections.abc import Collection

import numpy as np
from onnx import ValueInfoProto, helper

from export.operators import RULES
from export.trace import Call, Slot, Trace
from export.writer import Unsupported, Writer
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
        nodes,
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
        writer.names[call.result.name] = str(written)
    else:
        # A gradient that nothing needs has no slot.
        pairs = zip(call.result, written, strict=True)
        writer.names.update({slot.name: name for slot, name in pairs if slot is not None})


def _port(name: str, slot: Slot, dtype: str) -> ValueInfoProto:
    shape = [length if isinstance(length, int) else str(length) for length in slot.shape]
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape
    )
