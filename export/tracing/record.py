"""Runs a model on tensors that have shapes but no numbers, and records its operators."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._dispatch.python import enable_python_dispatcher

from export.model import Tensors
from export.tracing.lengths import free_lengths
from export.tracing.modes import while_tracing
from export.tracing.reading import Reader, needed_for
from export.tracing.recorder import Recorder, Step, Value, leaves, name_of, replaced
from export.tracing.shapes import storage_of
from export.tracing.shortcuts import without_needless_work
from export.tracing.trace import Trace
from nightfleet_core.errors import Refusal
from nightfleet_core.models.formulas import axes_in, value_of
from nightfleet_core.models.graphs import Port


@without_needless_work()
def trace(
    model: nn.Module,
    function: Callable[[Tensors], Tensors],
    ports: Mapping[str, Port],
    frozen: Tensors,
    kept: Collection[str],
) -> Trace:
    """Operators named in `kept` stay whole. torch breaks the others down as far as it can."""
    free = free_lengths(model, axes_in(axis for port in ports.values() for axis in port.shape))
    lengths = free.lengths
    blanks = {
        name: ([value_of(axis, lengths) for axis in port.shape], getattr(torch, port.dtype))
        for name, port in ports.items()
    } | {name: (each.shape, each.dtype) for name, each in frozen.items()}

    def start() -> tuple[list[Tensor], Recorder]:
        tensors = [torch.empty(shape, dtype=dtype) for shape, dtype in blanks.values()]
        return tensors, Recorder(tensors, kept)

    def check_batch_is_free() -> None:
        if "batch" in lengths and lengths["batch"].node.expr.is_Integer:
            raise Refusal(
                "it works with one size of batch only. Pass x.shape[0] on as it is: do not "
                "make it an int, loop over it, or compare it with a fixed length."
            )

    with (
        free.without_numbers,
        enable_python_dispatcher(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
    ):
        tensors, record = start()
        with record, while_tracing(model, record.steps, check_batch_is_free):
            results = function(dict(zip(blanks, tensors, strict=True)))
        outputs = replaced(results, Tensor, record.value_of)
        if _reads_through_stale_view(record.steps, outputs):
            first, (tensors, record) = record, start()
            with record:
                results = torch.func.functionalize(_replay(first, outputs))(tensors)
            outputs = replaced(results, Tensor, record.value_of)
            origins = {name_of(step.operator): step.origin for step in reversed(first.steps)}
            for step in record.steps:
                step.origin = origins.get(name_of(step.operator), "")

    reader = Reader(free.axes)
    return Trace(
        inputs=dict(zip(blanks, reader.read(record.inputs), strict=True)),
        calls=[reader.call(step) for step in needed_for(outputs.values(), record.steps)],
        outputs=reader.read(outputs),
        constants=reader.constants,
        turning_points=set(free.turning_points()),
        frozen=set(frozen),
    )


def _reads_through_stale_view(steps: Sequence[Step], outputs: Mapping[str, Value]) -> bool:
    """A tensor that was changed in place is read from the change's step, but its views are not."""
    changed_at: dict[int, int] = {}

    def is_stale(value: Value) -> bool:
        return changed_at.get(storage_of(value.tensor), -1) > value.place

    for place, step in enumerate(steps):
        if changed_at and any(map(is_stale, step.reads)):
            return True
        if step.operator._schema.is_mutable:
            if name_of(step.operator) != "copy_":
                return True
            changed_at[storage_of(step.result.tensor)] = place
    return any(map(is_stale, outputs.values()))


def _replay(record: Recorder, outputs: Mapping[str, Value]) -> Callable[[list[Tensor]], Tensors]:
    def run(inputs: list[Tensor]) -> Tensors:
        made = dict(zip(record.inputs, inputs, strict=True))

        def tensors_for(values: Any) -> Any:
            return replaced(values, Value, lambda each: made.get(each, each.tensor))

        for step in record.steps:
            result = step.operator(*tensors_for(step.arguments), **tensors_for(step.options))
            made.update(zip(leaves(step.result, Value), leaves(result, Tensor), strict=True))
        return {name: tensors_for(value) for name, value in outputs.items()}

    return run
