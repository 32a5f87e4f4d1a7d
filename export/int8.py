"""A second `release` graph, which multiplies its large matrices in int8.

It takes the same float weights and rounds them itself. onnxruntime does that once, at loading.
"""

from collections.abc import Collection
from functools import partial

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nightfleet_core.models.graphs import WEIGHT
from nightfleet_core.values import Arrays

FEWEST_WEIGHTS = 2**16  # in a matrix; below that, rounding the input costs more than it saves
_MOST_STEPS = 63  # x86 without VNNI adds two products in 16 bits, which 127 could overflow
_CONSTANTS = {
    "int8/most": np.array(_MOST_STEPS, np.float32),
    "int8/least": np.array(1e-20, np.float32),
    "int8/rows": np.array([0]),
}


def int8_graph(release: bytes, weights: Arrays) -> bytes | None:
    """None if the model has no large matrix."""
    model = onnx.load_from_string(release)
    large = {WEIGHT + name for name, array in weights.items() if array.size >= FEWEST_WEIGHTS}
    nodes = list(model.graph.node)
    for node in nodes:
        if node.op_type in ("Reshape", "Flatten", "Transpose") and node.input[0] in large:
            large.add(node.output[0])
    rewritten = [each for node in nodes for each in _in_int8(node, large) or [node]]
    if len(rewritten) == len(nodes):
        return None
    del model.graph.node[:]
    model.graph.node.extend(rewritten)
    model.graph.initializer.extend(
        numpy_helper.from_array(array, name) for name, array in _CONSTANTS.items()
    )
    return bytes(model.SerializeToString())


def _in_int8(node: NodeProto, large: Collection[str]) -> list[NodeProto]:
    if node.op_type != "Gemm" or node.input[1] not in large:
        return []
    options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return []
    nodes: list[NodeProto] = []
    op, (x, matrix, *bias), [result] = partial(_add, nodes, node.output[0]), node.input, node.output
    if options.get("transB"):
        matrix = op("Transpose", matrix)
    largest = op("ReduceMax", op("Abs", matrix), "int8/rows", keepdims=0)
    step = op("Max", op("Div", largest, "int8/most"), "int8/least")
    steps = op("Cast", op("Round", op("Div", matrix, step)), to=TensorProto.INT8)
    whole_x, x_step, x_zero = (f"{result}/int8/{part}" for part in ("x", "step", "zero"))
    nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [whole_x, x_step, x_zero]))
    product = op("Cast", op("MatMulInteger", whole_x, steps, x_zero), to=TensorProto.FLOAT)
    scaled = op("Mul", product, op("Mul", x_step, step))
    if bias:
        op("Add", scaled, *bias)
    nodes[-1].output[0] = result
    return nodes


def _add(nodes: list[NodeProto], prefix: str, kind: str, *inputs: str, **options: int) -> str:
    output = f"{prefix}/int8/{len(nodes)}"
    nodes.append(helper.make_node(kind, inputs, [output], None, None, None, None, **options))
    return output
