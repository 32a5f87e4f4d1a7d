"""Records what a graph computes as a list of plain operators, backward pass included.

Every interface that torch keeps private is used here and nowhere else.
"""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import fx
from torch._decomp import core_aten_decompositions
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from export.model import Tensors
from export.trace import Call, Shapes, Slot, Trace
from nightfleet_core.values import Arrays

# torch takes the branches that this length would take. 0 and 1 would make it drop an axis.
_TRACED_LENGTH = 101


def trace(function: Callable[[Tensors], Tensors], shapes: Shapes, kept: Collection[str]) -> Trace:
    """Operators named in `kept` stay whole. torch breaks the others down as far as it can."""
    environment = ShapeEnv(duck_shape=False)
    axes = sorted({axis for shape in shapes.values() for axis in shape if isinstance(axis, str)})
    lengths = {
        axis: _free_length(environment, axis, _TRACED_LENGTH + 2 * index)
        for index, axis in enumerate(axes)
    }
    without_numbers = FakeTensorMode(shape_env=environment, allow_non_fake_inputs=True)
    without_numbers.cache_enabled = False  # with free lengths, a hit is slower than the work
    with without_numbers:
        tensors = [
            torch.empty([lengths[axis] if isinstance(axis, str) else axis for axis in shape])
            for shape in shapes.values()
        ]
    names: list[str] = []

    def flat(arguments: list[torch.Tensor]) -> list[torch.Tensor]:
        results = function(dict(zip(shapes, arguments, strict=True)))
        names[:] = results
        return list(results.values())

    known: dict[Any, Any] = core_aten_decompositions().materialize()
    rules = {op: rule for op, rule in known.items() if _name(op) not in kept}
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        module = make_fx(flat, rules, tracing_mode="symbolic")(tensors)
        if _mutates(module):
            module = make_fx(torch.func.functionalize(module), rules, "symbolic")(tensors)
    module.graph.eliminate_dead_code()

    reader = _Reader({length.node.expr: axis for axis, length in lengths.items()})
    inputs = module.graph.find_nodes(op="placeholder")
    (outputs,) = module.graph.output_node().args
    return Trace(
        inputs=dict(zip(shapes, reader.read(inputs), strict=True)),
        constants=_constants(module),
        calls=list(reader.calls(module.graph)),
        outputs=dict(zip(names, reader.read(outputs), strict=True)),
        thresholds={
            abs(int(number))
            for guard in environment.guards
            for number in guard.expr.atoms(sympy.Integer)
        },
    )


def _free_length(environment: ShapeEnv, axis: str, example: int) -> Any:
    symbol = environment.create_symbol(example, ConstantSource(axis), DimDynamic.DYNAMIC)
    return environment.create_symintnode(symbol, hint=example)


def _name(op: Any) -> str:
    """Such as "add", whichever overload of it."""
    return str(op.__name__).partition(".")[0]


def _mutates(module: fx.GraphModule) -> bool:
    schemas = (getattr(node.target, "_schema", None) for node in module.graph.nodes)
    return any(schema.is_mutable for schema in schemas if schema is not None)


def _constants(module: fx.GraphModule) -> Arrays:
    return {
        node.name: getattr(module, node.target).numpy(force=True)
        for node in module.graph.find_nodes(op="get_attr")
    }


@dataclass(frozen=True)
class _Reader:
    """Turns torch's nodes into slots, and its free lengths into formulas of the axes' names."""

    axes: Mapping[sympy.Symbol, str]

    def calls(self, graph: fx.Graph) -> Iterator[Call]:
        for node in graph.nodes:
            if node.op != "call_function" or node.target is operator.getitem:
                continue
            result = self.read(node)
            if isinstance(result, Slot | list):  # else a length, which its formula stands for
                options = {name: self.read(value) for name, value in node.kwargs.items()}
                yield Call(_name(node.target), self.read(node.args), options, result)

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
