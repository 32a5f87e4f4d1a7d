"""Counts the work and the memory of traces, for any batch and any widths."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from itertools import accumulate, product
from typing import Any

from export.model import Model
from export.running.parts import parts_of
from export.tracing.trace import Call, Length, Slot, Trace
from export.units.layers import pruning_of, whole_widths
from nightfleet_core.models.costs import Costs, GraphCost
from nightfleet_core.models.formulas import Terms, spelled
from nightfleet_core.models.graphs import WEIGHT, GraphName

Shape = Sequence[Length]

# These give the same numbers under another name.
_VIEWS = {"alias", "clone", "copy_", "detach", "permute", "squeeze", "unsqueeze", "view"}
_CALLS_IN_A_STEP = 16  # of a recurrence
# A graph's fullest moment differs with these, so it is looked for at each.
# A share above 1 is for the stored costs, which also stand for wider models.
_BATCHES, _KEPT_SHARES = (1, 32, 1024), (1.0, 0.3, 2)


def costs_of(model: Model, traces: Mapping[GraphName, Trace]) -> Costs:
    given, widths = traces["train"].inputs, whole_widths(model)
    shared = [WEIGHT + name for name in parts_of(model).changing if name not in model.private]
    ports = {**model.inputs, **model.targets}.values()
    return Costs(
        widths=widths,
        weights=spelled(_total(given[name].shape for name in shared)),
        batch=spelled(_total(port.shape for port in ports)),
        graphs={name: _cost_of(traces[name], widths) for name in traces if name != "release"},
        left_out=dict(pruning_of(model).left_out),
    )


def _cost_of(traced: Trace, widths: Mapping[str, int]) -> GraphCost:
    read = {slot.name for call in traced.calls for slot in _slots(call.arguments)}
    read |= {slot.name for slot in traced.outputs.values()}
    calls = [call for call in traced.calls if call.operator not in _VIEWS]
    frozen = (traced.inputs[name] for name in traced.frozen)
    touched = (slot for call in calls for slot in _slots([call.arguments, call.result]))
    return GraphCost(
        products=spelled(_total((2, *each) for call in calls for each in _products(call, read))),
        numbers=spelled(_total(slot.shape for slot in touched if slot.name in read)),
        patches=spelled(_total(each for call in calls for each in _patches(call, read))),
        calls=sum(map(_calls_in, calls)),
        peaks=tuple(_peaks(traced, read, widths)),
        frozen=sum(math.prod(slot.shape) for slot in frozen if slot.name in read),
    )


def _products(call: Call, read: set[str]) -> list[Shape]:
    """Shapes whose sizes add up to the call's multiplications."""
    shapes = [slot.shape for slot in _slots(call.arguments)]
    match call.operator:
        case "mm" | "addmm" | "bmm" | "baddbmm" | "mv" | "addmv" | "dot":
            return [(*next(_slots(call.result)).shape, shapes[-2][-1])]
        case "steps" | "steps_backward":
            rows, weight = [each for each in call.arguments if isinstance(each, Slot)][:2]
            return [(*rows.shape[:2], *weight.shape)]
        case "recur":
            return [(*shapes[0][:2], *weight) for weight in shapes[1:3]]
    return [(*made, *kernel[1:]) for _, made, kernel in _convolutions(call, read)]


def _patches(call: Call, read: set[str]) -> list[Shape]:
    return [
        (made[0], given[1], *made[2:], *kernel[2:])
        for given, made, kernel in _convolutions(call, read)
        if math.prod(kernel[2:]) != 1
    ]


def _convolutions(call: Call, read: set[str]) -> list[tuple[Shape, Shape, Shape]]:
    """What each is given, what it makes and its kernel, as if none were transposed."""
    if not call.operator.startswith("convolve"):
        return []
    shapes, results = [slot.shape for slot in _slots(call.arguments)], [*_slots(call.result)]
    if call.operator == "convolve_gradients":
        made, given, kernel = shapes[:3]
        is_back, count = call.arguments[3], sum(slot.name in read for slot in results[:2])
    else:
        given, kernel, made = *shapes[:2], results[0].shape
        is_back, count = call.operator == "convolve_back", 1
    return [(made, given, kernel) if is_back else (given, made, kernel)] * count


def _calls_in(call: Call) -> int:
    if call.operator not in ("steps", "steps_backward"):
        return 1
    steps = [*_slots(call.result)][-1].shape[0]
    return _CALLS_IN_A_STEP * (steps if isinstance(steps, int) else 1)


def _peaks(traced: Trace, read: set[str], widths: Mapping[str, int]) -> list[str]:
    lives = _lives(traced, read)
    fullest = set()
    for batch, share in product(_BATCHES, _KEPT_SHARES):
        lengths = {axis: share * units for axis, units in widths.items()} | {"batch": batch}
        changes = [0.0] * (len(traced.calls) + 2)
        for shape, first, last in lives:
            terms = _size(tuple(shape)).items()
            size = sum(n * math.prod(lengths.get(axis, 8) for axis in axes) for axes, n in terms)
            changes[first] += size
            changes[last + 1] -= size
        held = list(accumulate(changes))
        fullest.add(held.index(max(held)))
    return [
        spelled(_total(shape for shape, first, last in lives if first <= moment <= last))
        for moment in sorted(fullest)
    ]


def _lives(traced: Trace, read: set[str]) -> list[tuple[Shape, int, int]]:
    """Each array that the graph makes, with the first and the last call that needs it."""
    bases: dict[str, str] = {}
    made: dict[str, tuple[Shape, int]] = {}
    last: dict[str, int] = {}
    passing = []
    for moment, call in enumerate(traced.calls):
        given = [bases.get(slot.name, slot.name) for slot in _slots(call.arguments)]
        last |= dict.fromkeys(given, moment)
        for slot in _slots(call.result):
            if call.operator in _VIEWS:
                bases[slot.name] = given[-1]
            elif slot.name in read:
                made[slot.name] = slot.shape, moment
        passing += [(shape, moment, moment) for shape in _patches(call, read)[:1]]
    last |= {bases.get(slot.name, slot.name): len(traced.calls) for slot in traced.outputs.values()}
    return passing + [(shape, at, last.get(name, at)) for name, (shape, at) in made.items()]


def _slots(values: Any) -> Iterator[Slot]:
    if isinstance(values, Slot):
        yield values
    elif isinstance(values, list | tuple):
        for each in values:
            yield from _slots(each)


def _total(shapes: Iterable[Shape]) -> Terms:
    return _sum(
        _times({(): count}, _size(shape)) for shape, count in Counter(map(tuple, shapes)).items()
    )


@cache
def _size(shape: tuple[Length, ...]) -> Terms:
    return reduce(_times, map(_terms, shape), {(): 1})


def _terms(length: Length) -> Terms:
    """A formula that is no sum of products, such as a maximum, counts as the sum of its parts."""
    if isinstance(length, int) or getattr(length, "is_Number", False):
        return {(): float(length)}
    if isinstance(length, str) or length.is_Symbol:
        return {(str(length),): 1}
    if length.is_Mul:
        return _size(length.args)
    first, last = length.args[0], length.args[-1]
    if length.is_Pow and last.is_Integer and last > 0:
        return _size((first,) * int(last))
    if type(length).__name__.endswith("Div") and last.is_Number:
        return _size((first, 1 / last))
    return _sum(map(_terms, length.args))


def _sum(parts: Iterable[Terms]) -> Terms:
    total: dict[tuple[str, ...], float] = {}
    for terms in parts:
        for axes, factor in terms.items():
            total[axes] = total.get(axes, 0) + factor
    return total


def _times(one: Terms, other: Terms) -> Terms:
    return _sum(
        {tuple(sorted(ours + theirs)): one[ours] * other[theirs]}
        for ours, theirs in product(one, other)
    )
