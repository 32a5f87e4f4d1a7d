"""Turns a record of torch's operators into a trace's slots and calls."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch

from export.tracing.faults import NO_VALUES
from export.tracing.recorder import Step, Value, name_of, replaced
from export.tracing.trace import Call, Length, Slot
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Arrays


def needed_for(outputs: Iterable[Value], steps: Sequence[Step]) -> list[Step]:
    places = {each.place for each in outputs}
    for place in reversed(range(len(steps))):
        if place in places:
            places.update(each.place for each in steps[place].reads)
    return [step for place, step in enumerate(steps) if place in places]


class Reader:
    """Turns values into slots, and torch's free lengths into formulas of the axes' names."""

    def __init__(self, axes: Mapping[sympy.Symbol, str]) -> None:
        self.constants: Arrays = {}  # those that have been read
        self._axes = {
            symbol: sympy.Symbol(axis, integer=True, positive=True) for symbol, axis in axes.items()
        }
        self._slots: dict[Value, Slot] = {}
        self._formulas: dict[sympy.Expr, Length] = {}

    def call(self, step: Step) -> Call:
        try:
            arguments, options, result = self.read([step.arguments, step.options, step.result])
        except Refusal as refusal:
            raise Refusal(f"{refusal} {step.origin}".strip()) from None
        return Call(name_of(step.operator), arguments, options, result, step.origin)

    def read(self, values: Any) -> Any:
        return replaced(values, Value | torch.SymInt | torch.SymFloat, self._read_one)

    def _read_one(self, value: Value | torch.SymInt | torch.SymFloat) -> Any:
        if not isinstance(value, Value):
            return self._formula(value.node)
        if value not in self._slots:
            name, dtype = f"slot_{len(self._slots)}", str(value.tensor.dtype).removeprefix("torch.")
            self._slots[value] = Slot(name, dtype, tuple(self.read(value.shape)))
            if value.is_constant:
                self.constants[name] = value.tensor.numpy(force=True)
        return self._slots[value]

    def _formula(self, node: Any) -> Length:
        if (formula := node.expr).is_number:
            return node.pytype(formula)
        if formula not in self._formulas:
            if formula.free_symbols - self._axes.keys():  # it comes from a tensor's numbers
                raise Refusal(NO_VALUES)
            self._formulas[formula] = formula.xreplace(self._axes)
        return self._formulas[formula]
