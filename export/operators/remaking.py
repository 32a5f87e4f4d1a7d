"""Makes a value again on the way back, where that is cheap, so that a step need not keep it."""

from dataclasses import replace

from onnx import helper

from export.operators.writer import Writer
from export.tracing.trace import Slot

_SOURCES = {"Relu": 1, "Reshape": 1, "Transpose": 1, "Add": 2}  # how many inputs carry numbers
_MOST_STEPS = 16  # back from the value


def remade(w: Writer, x: Slot) -> Slot:
    """What follows from a batch norm, whose input is kept anyway. Anything else stays as it is."""
    w.fill(again := replace(x, name=f"{x.name}/again"), _remade(w, w.name(x), _MOST_STEPS))
    return again


def _remade(w: Writer, name: str, steps: int) -> str:
    node = w.maker(name)
    if not steps or node is None or node.op_type not in (*_SOURCES, "BatchNormalization"):
        return name
    how = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    if node.op_type == "BatchNormalization":
        # The momentum changes no number. It keeps onnxruntime from merging the two nodes.
        return w.op(node.op_type, *node.input, **how, momentum=0.0)
    count = _SOURCES[node.op_type]
    sources = [_remade(w, each, steps - 1) for each in node.input[:count]]
    if sources == node.input[:count]:
        return name
    if w.is_batch_last(name):
        return w.from_batch_last(sources[0], w.ranks[name])
    return w.op(node.op_type, *sources, *node.input[count:], **how)
