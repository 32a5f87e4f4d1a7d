"""Makes layers of the units that a model's weights share, and keeps those that run pruned."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from export.model import Model, Tensors, features_of
from export.running.parts import parts_of
from export.running.torch_engine import compute
from export.tracing.faults import explain
from export.units.axes import NO_LAYER, Axes, Axis, fresh, join, keep_whole, runs_of
from export.units.following import Following
from export.units.rules import rule_for
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import NOISE, NOISE_LENGTH, Layer, Layout, Port, Span
from nightfleet_core.models.pruning import MAX_RATIO, kept_places, kept_units

_FREE_LENGTH = 3  # of the batch, and of any other free axis
_TRIED_RATIOS = MAX_RATIO, 0.6
_RECURRENT = "torch's recurrent layers have fixed widths."


@dataclass
class _Touched:
    """The places in the weights that belong to one set of units."""

    incoming: dict[str, int] = field(default_factory=dict)
    outgoing: dict[str, int] = field(default_factory=dict)
    spans: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    makers: dict[int, str] = field(default_factory=dict)  # by when they ran
    scale: str | None = None
    is_countable: bool = False  # whether some axis holds these units and nothing else
    is_tangled: bool = False

    def add(self, weight: str, axis: Axis, span: Span, *, fills_axis: bool) -> None:
        side, other = self.incoming, self.outgoing
        if axis.is_read and not axis.made_at:
            side, other = other, side
        if side.setdefault(weight, span.axis) != span.axis:
            self.is_tangled |= other.setdefault(weight, span.axis) != span.axis
        if axis.made_at:
            self.makers[axis.made_at] = weight
        if not fills_axis:
            self.spans[weight].append(span)
        elif axis.is_scale:
            self.scale = self.scale or weight
        self.is_countable |= fills_axis


def find_layers(model: Model) -> tuple[dict[str, Layer], dict[str, str]]:
    """The layers that can be pruned, from the input on, and the others with the reason."""
    weights, batch = _example(model)
    layers: dict[str, Layer] = {}
    left_out: dict[str, str] = {}
    try:
        axes, shapes = _follow(model, weights, batch)
    except Exception as error:  # if the model is at fault, compiling it will say so
        return {}, {"all": f"its units cannot be followed: {explain(error)}"}
    for units, touched in _sets_of_units(axes):
        name = _name(touched.makers[min(touched.makers)], {*layers, *left_out})
        if units.whole or touched.is_tangled or not touched.is_countable:
            left_out[name] = units.whole or "its units have no axis of their own in any weight."
        else:
            layers[name] = Layer(
                units=units.length,
                incoming=touched.incoming,
                outgoing=touched.outgoing,
                scale=touched.scale,
                spans={weight: tuple(spans) for weight, spans in touched.spans.items()},
            )
    passed: dict[str, Layer] = {}

    def try_out(names: list[str]) -> None:
        """All at once, and by halves where that fails: most models need one try."""
        more = {name: layers[name] for name in names}
        try:
            _run_pruned(model, weights, batch, passed | more, shapes)
            passed.update(more)
        except Exception as error:
            if len(names) == 1:
                left_out[names[0]] = f"it does not run with fewer units: {explain(error)}"
            else:
                try_out(names[: len(names) // 2])
                try_out(names[len(names) // 2 :])

    if layers:
        try_out(list(layers))
    return passed, left_out


def _example(model: Model) -> tuple[Tensors, Tensors]:
    generator = torch.Generator().manual_seed(0)

    def draw(port: Port) -> torch.Tensor:
        shape = [_FREE_LENGTH if isinstance(axis, str) else axis for axis in port.shape]
        if port.ids:
            return torch.randint(port.ids, shape, generator=generator)
        return torch.rand(shape, generator=generator)

    noise = Port(shape=(NOISE_LENGTH,), meaning="")
    ports = {**(features_of(model) or model.inputs), **model.targets, NOISE: noise}
    weights = {name: each.detach() for name, each in parts_of(model).changing.items()}
    weights |= {name: torch.zeros(_FREE_LENGTH, *weights[name].shape[1:]) for name in model.private}
    return weights, {name: draw(port) for name, port in ports.items()}


def _forward(model: Model, weights: Tensors, batch: Tensors) -> Tensors:
    """In both modes, since a part of a model may run in only one."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH):
        return compute(model, "train", weights, batch) | compute(model, "predict", weights, batch)


def _follow(
    model: Model, weights: Tensors, batch: Tensors
) -> tuple[dict[str, Axes], dict[str, torch.Size]]:
    """Each weight's axes, once the model has run, and the shapes of its outputs."""
    following, whole = Following(rule_for), dict(_kept_whole(model))
    axes = {name: fresh(each.shape, whole.get(name)) for name, each in weights.items()}
    for name, tensor in weights.items():
        following.axes[tensor] = axes[name]
    for tensor in batch.values():
        following.axes[tensor] = fresh(tensor.shape, NO_LAYER)
    with following:
        results = _forward(model, weights, batch)
    for name, tensor in results.items():
        after = following.axes_of(tensor)
        if name not in axes or not all(map(join, axes[name], after)):
            keep_whole([*axes.get(name, ()), *after], NO_LAYER)
    for name, why in whole.items():  # a fused recurrence shows no product that makes its units
        if why == _RECURRENT and "weight_hh" in name and name in axes:
            axes[name][1].note_made()
    return axes, {name: results[name].shape for name in model.outputs}


def _kept_whole(model: Model) -> Iterator[tuple[str, str]]:
    """The weights that no layer may touch, each with the reason."""
    yield from dict.fromkeys(model.private, "its units meet a private weight.").items()
    names = {id(each): name for name, each in parts_of(model).changing.items()}
    for path, module in model.named_modules():
        if getattr(module, "prunable", True) is False:
            why = f"`{path.removeprefix('network.')}` has `prunable = False`."
        elif isinstance(module, nn.RNNBase | nn.RNNCellBase):
            why = _RECURRENT
        else:
            continue
        for tensor in (*module.parameters(), *module.buffers()):
            if id(tensor) in names:
                yield names[id(tensor)], why


def _sets_of_units(axes: Mapping[str, Axes]) -> list[tuple[Axis, _Touched]]:
    """Those that some weight makes, in the order in which they were made."""
    found: dict[Axis, _Touched] = defaultdict(_Touched)
    for weight, its_axes in axes.items():
        for place, axis in enumerate(its_axes):
            start = 0
            for units, each, repeats in runs_of(axis):
                span = Span(axis=place, start=start, each=each, repeats=repeats)
                found[units].add(weight, axis, span, fills_axis=units.length == axis.length)
                start += units.length * each * repeats
    made = ((units, it) for units, it in found.items() if it.makers and units.whole != NO_LAYER)
    return sorted(made, key=lambda pair: min(pair[1].makers))


def _name(weight: str, taken: set[str]) -> str:
    """After the module that makes its units. Stored masks know those of a `Sequential` so."""
    path = weight.removeprefix("network.").removesuffix(".weight")
    name = stem = f"layer_{path}" if path[0].isdigit() else path
    while name in taken:
        name = f"{stem}/{sum(each.partition('/')[0] == stem for each in taken) + 1}"
    return name


def _run_pruned(
    model: Model,
    weights: Tensors,
    batch: Tensors,
    layers: dict[str, Layer],
    shapes: Mapping[str, torch.Size],
) -> None:
    layout = Layout(inputs={}, outputs={}, layers=layers)
    for ratio in _TRIED_RATIOS:
        mask = {
            name: np.arange(it.units) < kept_units(it.units, ratio) for name, it in layers.items()
        }
        kept = {
            name: torch.from_numpy(each.numpy()[kept_places(name, each.shape, layout, mask)])
            for name, each in weights.items()
        }
        results = _forward(model, kept, batch)
        for name, shape in shapes.items():
            if results[name].shape != shape:
                raise Refusal(f"`{name}` gets another shape. Look for a fixed length in a `view`.")
