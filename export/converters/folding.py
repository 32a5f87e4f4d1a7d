"""Computes beforehand whatever does not depend on the inputs' values."""

from onnx import ModelProto, numpy_helper

from export.converters.editing import keep_only, read_by, values_in
from nightfleet_core.values import Arrays


def fix_batch(model: ModelProto, batch: int) -> None:
    for port in (*model.graph.input, *model.graph.output):
        for axis in port.type.tensor_type.shape.dim:
            if axis.dim_param == "batch":
                axis.dim_value = batch


def fold_constants(model: ModelProto, examples: Arrays) -> None:
    """Once no input has a free axis, every shape is a constant too, and one run tells them all."""
    graph = model.graph
    axes = (axis for port in graph.input for axis in port.type.tensor_type.shape.dim)
    has_fixed_shapes = not any(axis.dim_param for axis in axes)
    known, outputs = {each.name for each in graph.initializer}, {each.name for each in graph.output}
    computed, live = set[str](), []
    for node in graph.node:
        is_known = read_by(node) <= known or (has_fixed_shapes and node.op_type == "Shape")
        if is_known and outputs.isdisjoint(node.output):
            known.update(node.output)
            computed.update(node.output)
        else:
            live.append(node)
    values = values_in(model, computed & {name for n in live for name in read_by(n)}, examples)
    graph.initializer.extend(numpy_helper.from_array(each, name) for name, each in values.items())
    keep_only(graph, live)
