"""Prunable layers, declared or found. Their widths are free axes, so one graph serves every ratio.

`pruning_of(model)` tells what can be pruned: the layers, their share of the weights, and what was
left out and why. Ask after compiling, which leaves out any found layer that does not compile.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from export.model import Model
from export.running.parts import parts_of
from export.tracing.trace import Trace
from export.units.finding import find_layers
from nightfleet_core.errors import Refusal
from nightfleet_core.models.formulas import UNITS_OF, axes_in, spelled, value_of
from nightfleet_core.models.graphs import WEIGHT, Layer

_FOUND: WeakKeyDictionary[Model, tuple[dict[str, Layer], dict[str, str]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Pruning:
    """What can be pruned of a model."""

    layers: Mapping[str, Layer]
    share: float  # of all its parameters, frozen ones included, that belong to these layers' units
    left_out: Mapping[str, str]  # layers that stay whole, each with the reason


class FixedWidths(Refusal):
    """The refusal of layers that work with one number of units only."""

    def __init__(self, layers: list[str]) -> None:
        super().__init__(
            f"its layer `{layers[0]}` works with one number of units only. List every weight "
            "that touches its units, and take its width from a weight's shape."
        )
        self.layers = layers


def pruning_of(model: Model) -> Pruning:
    layers, left_out = _layers_and_rest(model)
    trained, without_units = parts_of(model).trained, dict.fromkeys(whole_widths(model), 0)
    touched = sum(
        each.numel() - math.prod(value_of(axis, without_units) for axis in free_shape(model, name))
        for name, each in trained.items()
    )
    return Pruning(layers, touched / sum(each.numel() for each in model.parameters()), left_out)


def layers_of(model: Model) -> Mapping[str, Layer]:
    return _layers_and_rest(model)[0]


def declared_layers(model: Model) -> Mapping[str, Layer] | None:
    """A model may also use the name `layers` for modules of its own."""
    if getattr(model, "prunable", True) is False:
        return {}
    layers = getattr(model, "layers", None)
    return layers if isinstance(layers, Mapping) else None


def leave_out(model: Model, layers: Collection[str], why: str) -> None:
    """From now on these found layers stay whole."""
    found, left_out = _FOUND[model]
    kept = {name: layer for name, layer in found.items() if name not in layers}
    _FOUND[model] = kept, left_out | dict.fromkeys(layers, why)


def _layers_and_rest(model: Model) -> tuple[Mapping[str, Layer], Mapping[str, str]]:
    if (declared := declared_layers(model)) is not None:
        return declared, {}
    if model not in _FOUND:
        _FOUND[model] = find_layers(model)
    return _FOUND[model]


def whole_widths(model: Model) -> dict[str, int]:
    return {_axis_of(model, name): layer.units for name, layer in layers_of(model).items()}


def _axis_of(model: Model, layer: str) -> str:
    """Layers of one width keep equally many units at any ratio, and few axes trace faster."""
    return f"{UNITS_OF}{_FOUND[model][0][layer].units}" if model in _FOUND else f"{layer}.units"


def free_shape(model: Model, weight: str) -> tuple[int | str, ...]:
    """A weight's shape, with a formula for each axis that pruning slices."""
    shape = [Counter[tuple[str, ...]]({(): n}) for n in parts_of(model).changing[weight].shape]
    for name, layer in layers_of(model).items():
        for span in layer.spans_in(weight):
            shape[span.axis][_axis_of(model, name),] += span.places
            shape[span.axis][()] -= span.places * layer.units
    return tuple(spelled(terms) if len(terms) > 1 else terms[()] for terms in shape)


def check_layers(model: Model) -> None:
    for name, layer in (declared_layers(model) or {}).items():
        for fault in _faults(model, name, layer):
            raise Refusal(f"its layer `{name}` {fault}.")


def check_widths_stay_free(model: Model, traced: Trace) -> None:
    """torch quietly fixes a free length that meets a fixed one, or ties it to another."""
    fixed = set()
    for weight in parts_of(model).changing:
        pairs = zip(free_shape(model, weight), traced.inputs[WEIGHT + weight].shape, strict=True)
        for formula, length in pairs:
            if isinstance(length, int) or model in _FOUND:
                fixed |= {*axes_in([formula])} - {*map(str, getattr(length, "free_symbols", ()))}
    if layers := [name for name in layers_of(model) if _axis_of(model, name) in fixed]:
        raise FixedWidths(layers)


def _axes(layer: Layer) -> list[tuple[str, int]]:
    return [*layer.incoming.items(), *layer.outgoing.items()]


def _faults(model: Model, name: str, layer: Layer) -> Iterator[str]:
    shapes = {weight: tuple(tensor.shape) for weight, tensor in parts_of(model).changing.items()}
    if not layer.incoming:
        yield "has no incoming weights. Units are ranked by them, so list at least one"
    if layer.spans:
        yield "has `spans`, which only a found layer can have. Declare no layers"
    for weight, axis in _axes(layer):
        if weight not in shapes:
            yield f"names `{weight}`, which is no parameter to train: {', '.join(shapes)} are"
        elif weight in model.private:
            yield f"names `{weight}`, which is private. Only shared weights are pruned"
        elif not 0 <= axis < len(shapes[weight]) or shapes[weight][axis] != layer.units:
            yield (
                f"has {layer.units} units, but they are not on axis {axis} of `{weight}`, whose "
                f"shape is {shapes[weight]}. Give the units an axis of their own, counted from 0"
            )
        for other, rival in layers_of(model).items():
            if other != name and (weight, axis) in _axes(rival):
                yield f"shares axis {axis} of `{weight}` with `{other}`. Make them one layer"
    scale = layer.scale
    if scale is not None and (scale not in layer.incoming or shapes[scale] != (layer.units,)):
        yield f"has the scale `{scale}`, which must be an incoming weight of shape ({layer.units},)"
