"""Arithmetic on a graph's float values, for rules that are formulas."""

from typing import Any

from export.operators.writer import Writer
from export.tracing.trace import Slot


class Term:
    """A value in a graph. Computing with it writes nodes."""

    def __init__(self, w: Writer, value: Slot | str) -> None:
        self._w = w
        self.name = w.cast(value, "float32") if isinstance(value, Slot) else value

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Term":
        names = (
            each.name if isinstance(each, Term) else self._w.cast(each, "float32")
            for each in others
        )
        return Term(self._w, self._w.op(kind, self.name, *names, **attributes))

    def flags(self, comparison: str, other: Any) -> "Term":
        """1 where the comparison holds, and else 0."""
        return Term(self._w, self._w.convert(self.op(comparison, other).name, "float32"))

    def split(self, count: int) -> list["Term"]:
        parts = self._w.op_with_outputs(count, "Split", self.name, axis=1, num_outputs=count)
        return [Term(self._w, each) for each in parts]

    def __add__(self, other: Any) -> "Term":
        return self.op("Add", other)

    def __sub__(self, other: Any) -> "Term":
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> "Term":
        return self if other == 1 else self.op("Mul", other)

    def __truediv__(self, other: Any) -> "Term":
        return self if other == 1 else self.op("Div", other)
