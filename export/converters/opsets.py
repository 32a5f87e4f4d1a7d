"""Writes a graph in an older operator set. ONNX's own converter cannot go down from 18."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, defs, helper

from export.converters.editing import Editor, inner_graphs, values_in
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Arrays

_Attributes = dict[str, Any]


class _TooNew(Exception):
    """Its argument names what the older set lacks."""


def lower_opset(model: ModelProto, opset: int, examples: Arrays) -> None:
    [imported] = model.opset_import
    if opset < 18:
        _spell_out_pads(model, examples)
    try:
        _lower(model.graph, imported.version, opset, None)
    except _TooNew as lack:
        raise Refusal(
            f"The model uses {lack}, which opset {opset} lacks. Nothing was written. Give a later "
            "--opset, or try --batch, which computes some steps beforehand."
        ) from None
    imported.version = opset
    model.ir_version = helper.find_min_ir_version_for([imported])


def _spell_out_pads(model: ModelProto, examples: Arrays) -> None:
    """`Pad` took amounts for every axis. Only a run tells how many axes its input has."""
    nodes = [node for node in model.graph.node if node.op_type == "Pad" and any(node.input[3:])]
    e = Editor(model.graph, "pads")
    padded = values_in(model, {node.output[0] for node in nodes}, examples)
    for node in nodes:
        amounts, axes = e.value_of(node.input[1]), e.value_of(node.input[3])
        if amounts is not None and axes is not None:
            whole = np.zeros((2, padded[node.output[0]].ndim), np.int64)
            whole[:, axes] = amounts.reshape(2, -1)
            node.input[1] = e.constant(whole.ravel(), "int64")
            del node.input[3]


def _lower(graph: GraphProto, present: int, opset: int, outer: Editor | None) -> None:
    editor = Editor(graph, "opset", outer)
    for node in graph.node:
        for inner in inner_graphs(node):
            _lower(inner, present, opset, editor)
        changed_in, rewrite = _REWRITES.get(node.op_type, (0, None))
        if rewrite is not None and opset < changed_in <= present:
            rewrite(editor, node, {a.name: helper.get_attribute_value(a) for a in node.attribute})
        else:
            editor.nodes.append(node)
    for node in editor.nodes:
        _fit(node, present, opset)
    editor.finish()


def _fit(node: NodeProto, present: int, opset: int) -> None:
    """Drop the attributes that the older set lacks, if they have their defaults."""
    if not defs.has(node.op_type, opset):
        raise _TooNew(node.op_type)
    old, new = (defs.get_schema(node.op_type, version) for version in (opset, present))
    if len(node.input) > old.max_input:
        raise _TooNew(f"{node.op_type} with {len(node.input)} inputs")
    for each in [each for each in node.attribute if each.name not in old.attributes]:
        usual = new.attributes[each.name].default_value
        if not usual.type or helper.get_attribute_value(each) != helper.get_attribute_value(usual):
            raise _TooNew(f"{node.op_type} with {each.name}")
        node.attribute.remove(each)


def _reduction(e: Editor, node: NodeProto, attributes: _Attributes) -> None:
    """Its axes were an attribute."""
    axes = e.value_of(node.input[1]) if any(node.input[1:]) else ()
    if axes is None:
        raise _TooNew(f"{node.op_type} over computed axes")
    if attributes.pop("noop_with_empty_axes", 0) and not len(axes):
        raise _TooNew(f"{node.op_type} over no axis")
    attributes |= {"axes": list(map(int, axes))} if len(axes) else {}
    e.op(node.op_type, node.input[0], into=node.output[0], **attributes)


def _split(e: Editor, node: NodeProto, attributes: _Attributes) -> None:
    """Its outputs told their number."""
    attributes.pop("num_outputs", None)
    e.nodes.append(helper.make_node("Split", node.input, node.output, **attributes))


def _layer_norm(e: Editor, node: NodeProto, attributes: _Attributes) -> None:
    x, scale, *shift = filter(None, node.input)
    if (axis := attributes.get("axis", -1)) >= 0:
        if (scales := e.value_of(scale)) is None:
            raise _TooNew("LayerNormalization with a computed scale")
        axis = -scales.ndim
    axes, (result, mean, inverse) = list(range(axis, 0)), [*node.output, "", ""][:3]
    centred = e.op("Sub", x, e.op("ReduceMean", x, axes=axes, into=mean))
    variance = e.op("ReduceMean", e.op("Pow", centred, e.constant(2)), axes=axes)
    spread = e.op("Sqrt", e.op("Add", variance, e.constant(attributes.get("epsilon", 1e-5))))
    if inverse:
        e.op("Reciprocal", spread, into=inverse)
    scaled = e.op("Mul", e.op("Div", centred, spread), scale, into="" if shift else result)
    if shift:
        e.op("Add", scaled, *shift, into=result)


_REDUCTIONS = ("Mean", "Max", "Min", "Prod", "SumSquare", "L1", "L2", "LogSum", "LogSumExp")

# For each operator, the set that brought or changed it, and how it was written before.
_REWRITES: dict[str, tuple[int, Callable[[Editor, NodeProto, _Attributes], None]]] = {
    **{f"Reduce{kind}": (18, _reduction) for kind in _REDUCTIONS},
    "Split": (18, _split),
    "LayerNormalization": (17, _layer_norm),
}
