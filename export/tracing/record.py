"""Runs a model on tensors that have shapes but no numbers, and records its operators."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch import fx, nn
from torch._decomp import core_aten_decompositions
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from export.model import Tensors
from export.tracing.modes import while_tracing
from export.tracing.reading import Reader, name_of
from export.tracing.shapes import WithoutNumbers
from export.tracing.shortcuts import without_needless_work
from export.tracing.trace import Trace
from nightfleet_core.errors import Refusal
from nightfleet_core.models.formulas import axes_in, value_of
from nightfleet_core.models.graphs import Port
from nightfleet_core.values import Arrays

# torch takes the branches that this length would take. 0 and 1 would make it drop an axis.
_TRACED_LENGTH = 101
LONGEST_AXIS = 5000


@without_needless_work()
def trace(
    model: nn.Module,
    function: Callable[[Tensors], Tensors],
    ports: Mapping[str, Port],
    frozen: Tensors,
    kept: Collection[str],
) -> Trace:
    """Operators named in `kept` stay whole. torch breaks the others down as far as it can."""
    environment = ShapeEnv(duck_shape=False)
    axes = axes_in(axis for port in ports.values() for axis in port.shape)
    lengths = {
        axis: _free_length(environment, axis, _TRACED_LENGTH + 2 * index)
        for index, axis in enumerate(axes)
    }
    symbols = {length.node.expr: axis for axis, length in lengths.items()}
    with WithoutNumbers(environment):
        tensors = {
            name: torch.empty(
                [value_of(axis, lengths) for axis in port.shape],
                dtype=getattr(torch, port.dtype),
            )
            for name, port in ports.items()
        } | {name: torch.empty(each.shape, dtype=each.dtype) for name, each in frozen.items()}
    names: list[str] = []

    def check_batch_is_free() -> None:
        if "batch" in lengths and lengths["batch"].node.expr.is_Integer:
            raise Refusal(
                "it works with one size of batch only. Pass x.shape[0] on as it is: do not "
                "make it an int, loop over it, or compare it with a fixed length."
            )

    def flat(arguments: list[torch.Tensor]) -> list[torch.Tensor]:
        with while_tracing(model, check_batch_is_free):
            results = function(dict(zip(tensors, arguments, strict=True)))
        names[:] = results
        return list(results.values())

    rules = {op: rule for op, rule in _decompositions().items() if name_of(op) not in kept}
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        module = make_fx(flat, rules, tracing_mode="symbolic")([*tensors.values()])
        calls = (node for node in reversed(module.graph.nodes) if node.op == "call_function")
        origins = {name_of(node.target): node.meta.get("origin", "") for node in calls}
        if _reads_through_stale_view(module.graph):
            pure = torch.func.functionalize(module)
            module = make_fx(pure, rules, "symbolic")([*tensors.values()])
    module.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output"))

    reader = Reader(symbols, origins)
    inputs = module.graph.find_nodes(op="placeholder")
    (outputs,) = module.graph.output_node().args
    return Trace(
        inputs=dict(zip(tensors, reader.read(inputs), strict=True)),
        constants=_constants(module),
        calls=list(reader.calls(module.graph)),
        outputs=dict(zip(names, reader.read(outputs), strict=True)),
        turning_points=set(_turning_points(environment, symbols)),
        frozen=set(frozen),
    )


@cache
def _decompositions() -> dict[Any, Any]:
    known: dict[Any, Any] = core_aten_decompositions().materialize()
    return known


def _free_length(environment: ShapeEnv, axis: str, example: int) -> Any:
    symbol = environment.create_symbol(example, ConstantSource(axis), DimDynamic.DYNAMIC)
    return environment.create_symintnode(symbol, hint=example)


def _reads_through_stale_view(graph: fx.Graph) -> bool:
    """A tensor that was changed in place is read from the change's node, but its views are not."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    changed_at: dict[int, int] = {}
    for node, place in places.items():
        if any(changed_at.get(_storage(each), -1) > places[each] for each in node.all_input_nodes):
            return True
        if (schema := getattr(node.target, "_schema", None)) is not None and schema.is_mutable:
            if name_of(node.target) != "copy_":
                return True
            changed_at[_storage(node)] = place
    return False


def _storage(node: fx.Node) -> int:
    value = node.meta.get("val")
    return value.untyped_storage()._cdata if isinstance(value, torch.Tensor) else 0


def _turning_points(
    environment: ShapeEnv, axes: Mapping[sympy.Symbol, str]
) -> Iterator[tuple[str, int]]:
    """For each branch on a free length, the lengths near its numbers that take the other side."""
    traced = {symbol: sympy.Integer(_TRACED_LENGTH + 2 * at) for at, symbol in enumerate(axes)}
    for condition in {guard.expr for guard in environment.guards}:
        numbers = {1, *(abs(int(number)) for number in condition.atoms(sympy.Integer))}
        marks = {one // other for one in numbers for other in numbers if other}
        near = {mark + side for mark in marks for side in (-1, 0, 1)}
        for symbol in condition.free_symbols & traced.keys():
            turning = [
                length
                for length in sorted(near)
                if 1 < length <= LONGEST_AXIS
                and condition.xreplace(traced | {symbol: sympy.Integer(length)}) == sympy.false
            ]
            yield from ((axes[symbol], length) for length in turning[:1])


def _constants(module: fx.GraphModule) -> Arrays:
    return {
        node.name: getattr(module, node.target).numpy(force=True)
        for node in module.graph.find_nodes(op="get_attr")
    }
