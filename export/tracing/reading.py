"""Turns torch's record of a computation into a trace's slots and calls."""

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import fx

from export.tracing.trace import Call, Slot


def name_of(op: Any) -> str:
    """Such as "add", whichever overload of it."""
    name = str(op.__name__).partition(".")[0]
    return f"prims.{name}" if getattr(op, "namespace", "") == "prims" else name


@dataclass(frozen=True)
class Reader:
    """Turns torch's nodes into slots, and its free lengths into formulas of the axes' names."""

    axes: Mapping[sympy.Symbol, str]
    origins: Mapping[str, str]  # by operator, for nodes that have none of their own

    def calls(self, graph: fx.Graph) -> Iterator[Call]:
        for node in graph.nodes:
            if node.op != "call_function" or node.target is operator.getitem:
                continue
            result = self.read(node)
            if isinstance(result, Slot | list):  # else a length, which its formula stands for
                options = {name: self.read(value) for name, value in node.kwargs.items()}
                name = name_of(node.target)
                origin = node.meta.get("origin") or self.origins.get(name, "")
                yield Call(name, self.read(node.args), options, result, origin)

    def read(self, value: Any, name: str = "") -> Any:
        match value:
            case fx.Node(target=operator.getitem, args=(source, int(index))):
                return self.read(source)[index]
            case fx.Node():
                return self.read(value.meta.get("val"), value.name)
            case torch.Tensor():
                dtype = str(value.dtype).removeprefix("torch.")
                return Slot(name, dtype, tuple(self.read(value.shape)))
            case torch.SymInt() | torch.SymFloat():
                formula = value.node.expr
                if formula.is_Integer:
                    return int(formula)
                return formula.xreplace(
                    {symbol: _symbol(self.axes[symbol]) for symbol in formula.free_symbols}
                )
            case list() | tuple():
                return [self.read(item, f"{name}.{index}") for index, item in enumerate(value)]
        return value


def _symbol(axis: str) -> sympy.Symbol:
    return sympy.Symbol(axis, integer=True, positive=True)
