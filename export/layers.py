"""Prunable layers. Each is one free axis, so the same graphs serve every ratio."""

from collections.abc import Iterator

from export.model import Model
from export.parts import parts_of
from export.trace import Trace
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import WEIGHT, Layer


def axis_of(layer: str) -> str:
    return f"{layer}.units"


def whole_widths(model: Model) -> dict[str, int]:
    return {axis_of(name): layer.units for name, layer in model.layers.items()}


def free_shape(model: Model, weight: str) -> tuple[int | str, ...]:
    """A weight's shape, with a name for each axis that pruning slices."""
    shape: list[int | str] = list(parts_of(model).changing[weight].shape)
    for name, layer in model.layers.items():
        for touched, axis in _axes(layer):
            if touched == weight:
                shape[axis] = axis_of(name)
    return tuple(shape)


def check_layers(model: Model) -> None:
    for name, layer in model.layers.items():
        for fault in _faults(model, name, layer):
            raise Refusal(f"its layer `{name}` {fault}.")


def check_widths_stay_free(model: Model, traced: Trace) -> None:
    """torch quietly fixes a free length that meets a fixed one."""
    for name, layer in model.layers.items():
        for weight, axis in _axes(layer):
            if isinstance(traced.inputs[WEIGHT + weight].shape[axis], int):
                raise Refusal(
                    f"its layer `{name}` works with one number of units only. List every weight "
                    "that touches its units, and take its width from a weight's shape."
                )


def _axes(layer: Layer) -> list[tuple[str, int]]:
    return [*layer.incoming.items(), *layer.outgoing.items()]


def _faults(model: Model, name: str, layer: Layer) -> Iterator[str]:
    shapes = {weight: tuple(tensor.shape) for weight, tensor in parts_of(model).changing.items()}
    if not layer.incoming:
        yield "has no incoming weights. Units are ranked by them, so list at least one"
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
        for other, rival in model.layers.items():
            if other != name and (weight, axis) in _axes(rival):
                yield f"shares axis {axis} of `{weight}` with `{other}`. Make them one layer"
    scale = layer.scale
    if scale is not None and (scale not in layer.incoming or shapes[scale] != (layer.units,)):
        yield f"has the scale `{scale}`, which must be an incoming weight of shape ({layer.units},)"
