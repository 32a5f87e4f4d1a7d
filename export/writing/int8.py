"""A second `release` graph, which multiplies its large matrices and kernels in int8.

It needs no weights of its own. A matrix it rounds itself, which onnxruntime does once, at loading.
A kernel is rounded by the device, in `nightfleet_core.models.rounding`.
"""

from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from nightfleet_core.models.graphs import WEIGHT
from nightfleet_core.models.rounding import LEAST_STEP, MOST_STEPS, STEP, STEPS
from nightfleet_core.values import Arrays

FEWEST_WEIGHTS = 2**16  # in a matrix; below that, rounding the input costs more than it saves
_TO_THE_END = 2**62


def int8_graph(release: bytes, weights: Arrays) -> bytes | None:
    """None if the graph multiplies by none of these weights that is large."""
    model = onnx.load_from_string(release)
    large = {WEIGHT + name: each for name, each in weights.items() if each.size >= FEWEST_WEIGHTS}
    nodes, matrices = list(model.graph.node), set(large)
    for node in nodes:
        if node.op_type in ("Reshape", "Flatten", "Transpose") and node.input[0] in matrices:
            matrices.add(node.output[0])
    rewrites = [_of_matrix(node, matrices) or _of_kernel(node, large) for node in nodes]
    if not any(rewrites):
        return None
    del model.graph.node[:]
    for node, rewrite in zip(nodes, rewrites, strict=True):
        if rewrite is not None:
            rewrite.nodes[-1].output[0] = node.output[0]
            model.graph.initializer.extend(rewrite.constants)
        model.graph.node.extend(rewrite.nodes if rewrite else [node])
    return bytes(model.SerializeToString())


class _Rewrite:
    """The nodes that take the place of one."""

    def __init__(self, node: NodeProto) -> None:
        self.options = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix = f"{node.output[0]}/int8/"

    def op(self, kind: str, *inputs: str, **options: Any) -> str:
        output = f"{self._prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], **options))
        return output

    def constant(self, value: object, dtype: str = "int64") -> str:
        name = f"{self._prefix}constant/{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def rounded(self, x: str) -> list[str]:
        """Its bytes, the size of their step, and the byte that stands for zero."""
        parts = [self._prefix + part for part in ("x", "step", "zero")]
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], parts))
        return parts

    def multiplied(self, x: list[str], steps: str, step: str, bias: list[str]) -> str:
        whole = self.op("Cast", self.op("MatMulInteger", x[0], steps, x[2]), to=TensorProto.FLOAT)
        scaled = self.op("Mul", whole, self.op("Mul", x[1], step))
        return self.op("Add", scaled, *bias) if bias else scaled


def _of_matrix(node: NodeProto, large: Collection[str]) -> _Rewrite | None:
    if node.op_type != "Gemm" or node.input[1] not in large:
        return None
    new = _Rewrite(node)
    op, options, (x, matrix, *bias) = new.op, new.options, node.input
    if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return None
    if options.get("transB"):
        matrix = op("Transpose", matrix)
    largest = op("ReduceMax", op("Abs", matrix), new.constant([0]), keepdims=0)
    most, least = (new.constant(each, "float32") for each in (MOST_STEPS, LEAST_STEP))
    step = op("Max", op("Div", largest, most), least)
    steps = op("Cast", op("Round", op("Div", matrix, step)), to=TensorProto.INT8)
    new.multiplied(new.rounded(x), steps, step, bias)
    return new


def _of_kernel(node: NodeProto, large: Arrays) -> _Rewrite | None:
    """One product over all patches, with the channels last. ONNX's `ConvInteger` is far slower."""
    if node.op_type != "Conv" or node.input[1] not in large:
        return None
    new = _Rewrite(node)
    op, options, (x, kernel, *bias) = new.op, new.options, node.input
    if options.get("group", 1) != 1 or "auto_pad" in options:
        return None
    size = np.array(large[kernel].shape[2:])
    sides = list(range(1, len(size) + 1))
    strides, gaps = (options.get(name, [1] * len(size)) for name in ("strides", "dilations"))
    before, after = np.reshape(options.get("pads", [0] * 2 * len(size)), (2, -1)).tolist()

    whole, x_step, zero = new.rounded(x)
    whole = op("Transpose", whole, perm=[0, *(side + 1 for side in sides), 1])
    if any(before + after):
        whole = op("Pad", whole, new.constant([0, *before, 0, 0, *after, 0]), zero)
    shifted = []
    for place in map(np.array, product(*map(range, size))):
        ends = [end or _TO_THE_END for end in (place + 1 - size) * gaps]
        shifted.append(op("Slice", whole, *map(new.constant, (place * gaps, ends, sides, strides))))
    patches = op("Concat", *shifted, axis=-1)
    steps, step = (form + kernel.removeprefix(WEIGHT) for form in (STEPS, STEP))
    result = new.multiplied([patches, x_step, zero], steps, step, bias)
    op("Transpose", result, perm=[0, len(size) + 1, *sides])
    return new
