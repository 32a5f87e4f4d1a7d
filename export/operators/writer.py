"""Collects ONNX nodes, and never writes the same one twice."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from export.tracing.trace import Length, Slot
from nightfleet_core.errors import Refusal

# The functions in formulas of free lengths, by their names in sympy and torch.
_FORMULAS = {
    "Add": "Add",
    "Mul": "Mul",
    "Pow": "Pow",
    "FloatPow": "Pow",
    "FloorDiv": "Div",
    "CleanDiv": "Div",
    "IntTrueDiv": "Div",
    "FloatTrueDiv": "Div",
    "ToFloat": "Identity",
    "Mod": "Mod",
    "PythonMod": "Mod",
    "Max": "Max",
    "Min": "Min",
}

# These give the same numbers in any layout.
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Neg", "Abs", "Sqrt", "Reciprocal", "Exp", "Log", "Erf"),
    *("Relu", "LeakyRelu", "Selu", "Clip", "Sigmoid", "HardSigmoid", "Tanh", "Softplus", "Cast"),
    *("Max", "Min", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal", "Where"),
    *("And", "Or", "Not", "Sign"),
}


class Unsupported(Refusal):
    """The refusal of a model that uses something which cannot be written as ONNX."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"it uses {what}, which has no ONNX form here. Write that step with other operators."
        )


class Writer:
    """Builds an ONNX graph, node by node.

    Values go by their ONNX names. A `Slot` may stand wherever a name does.
    """

    def __init__(self, learns: bool, prefix: str = "/", is_release: bool = False) -> None:
        self.prefix = prefix  # of its names
        self.learns = learns  # whether the graph gives gradients
        self.is_release = is_release  # whether its weights join it before it is opened
        self.names: dict[str, str] = {}  # of the slots that have been written
        self._axes: dict[str, tuple[str, int]] = {}  # where each free length can be read
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._written: dict[object, list[str]] = {}
        self._makers: dict[str, NodeProto] = {}
        self.ranks: dict[str, int] = {}  # of the slots and the constants
        self._batch_last: dict[str, str] = {}  # the forms that images were transposed from

    def add_input(self, name: str, slot: Slot) -> None:
        self.fill(slot, name)
        for index, length in enumerate(slot.shape):
            if not isinstance(length, int):
                self._axes.setdefault(str(length), (name, index))

    def fill(self, slot: Slot, name: str) -> None:
        self.names[slot.name], self.ranks[name] = name, len(slot.shape)

    def add_output(self, name: str, slot: Slot) -> None:
        self._nodes.append(helper.make_node("Identity", [self.cast(slot, "float32")], [name]))

    def for_body(self) -> "Writer":
        """A writer for the body of the next node, which may read this graph's values."""
        return Writer(self.learns, f"{self.prefix}{len(self._makers)}/")

    def distinct(self, names: Sequence[str]) -> list[str]:
        """A body's outputs, of which each needs a node of its own."""
        found: list[str] = []
        for name in names:
            while name in found or name not in self._makers:
                name = self.op("Identity", name)
            found.append(name)
        return found

    def name(self, value: Slot | str) -> str:
        return self.names[value.name] if isinstance(value, Slot) else value

    def axis_of(self, length: Length) -> tuple[str, int] | None:
        """The input and the axis that a free length is read from."""
        return self._axes.get(str(length))

    def maker(self, value: Slot | str) -> NodeProto | None:
        return self._makers.get(self.name(value))

    def op(self, kind: str, *inputs: Slot | str, **attributes: Any) -> str:
        names = [self.name(value) for value in inputs]
        if kind in _ELEMENTWISE and (rank := self._rank_if_batch_last(names)):
            turned = (self._to_batch_last(name, rank) for name in names)
            return self.from_batch_last(self.op(kind, *turned, **attributes), rank)
        return self.op_with_outputs(1, kind, *names, **attributes)[0]

    def from_batch_last(self, source: str, rank: int) -> str:
        """Elementwise steps on the result work on `source`, so the transpose is seldom run."""
        name = self.op("Transpose", source, perm=[rank - 1, *range(rank - 1)])
        self._batch_last[name], self.ranks[name] = source, rank
        return name

    def is_batch_last(self, name: str) -> bool:
        return name in self._batch_last

    def _rank_if_batch_last(self, names: Sequence[str]) -> int:
        rank = max((self.ranks[name] for name in names if name in self._batch_last), default=0)
        return rank if all(self.ranks.get(name, rank + 1) <= rank for name in names) else 0

    def _to_batch_last(self, name: str, rank: int) -> str:
        if not self.ranks[name]:
            return name
        if missing := rank - self.ranks[name]:
            name = self.op("Unsqueeze", name, self.integers(range(missing)))
        return self._batch_last.get(name) or self.op("Transpose", name, perm=[*range(1, rank), 0])

    def op_with_outputs(
        self, count: int, kind: str, *inputs: Slot | str, **attributes: Any
    ) -> list[str]:
        names = [self.name(value) for value in inputs]
        key = (kind, *names, repr(attributes))
        if key not in self._written:
            outputs = [f"{self.prefix}{len(self._makers) + index}" for index in range(count)]
            node = helper.make_node(kind, names, outputs, **attributes)
            self._nodes.append(node)
            self._makers.update(dict.fromkeys(outputs, node))
            self._written[key] = outputs
        return self._written[key]

    def constant(self, value: Any, dtype: str) -> str:
        array = np.asarray(value, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._written:
            name = f"{self.prefix}c{len(self._constants)}"
            self._constants.append(numpy_helper.from_array(array, name))
            self._written[key], self.ranks[name] = [name], array.ndim
        return self._written[key][0]

    def cast(self, value: Any, dtype: str) -> str:
        """A slot, a number or a formula, as a tensor of this type."""
        if isinstance(value, Slot):
            name, found = self.name(value), value.dtype
        elif isinstance(value, int | float) or value.is_Number:
            return self.constant(value, dtype)
        else:
            found = "int64" if value.is_integer else "float32"
            name = self._formula(value, found)
        return name if found == dtype else self.convert(name, dtype)

    def convert(self, name: str, dtype: str) -> str:
        return self.op("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def integers(self, lengths: Sequence[Length]) -> str:
        """A shape, or any other list of whole numbers."""
        if all(isinstance(length, int) for length in lengths):
            return self.constant(lengths, "int64")
        parts = (
            self.integers([length])
            if isinstance(length, int)
            else self.op("Unsqueeze", self.cast(length, "int64"), self.integers([0]))
            for length in lengths
        )
        return self.op("Concat", *parts, axis=0)

    def needed_for(
        self, outputs: Collection[str]
    ) -> tuple[list[NodeProto], list[TensorProto], set[str]]:
        """The nodes and constants that lead to these outputs, and every name that they read."""
        read = set(outputs)
        nodes = []
        for node in reversed(self._nodes):
            if read.intersection(node.output):
                nodes.append(node)
                inner = (each for part in node.attribute for each in part.g.node)
                read.update(node.input, *(each.input for each in inner))
        return nodes[::-1], [each for each in self._constants if each.name in read], read

    def _formula(self, formula: Length, dtype: str) -> str:
        if formula.is_Symbol:
            source, index = self._axes[formula.name]
            return self.op("Gather", self.op("Shape", source), self.constant(index, "int64"))
        kind = _FORMULAS.get(type(formula).__name__)
        if kind is None:
            raise Unsupported(f"the length {formula}")
        total, *terms = (self.cast(term, dtype) for term in formula.args)
        for term in terms:
            total = self.op(kind, total, term)
        return total
