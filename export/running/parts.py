"""Sorts a model's tensors by what training does to them, and its modules by their mode."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from export.model import Model, Tensors, features_of
from export.running.noise import Drawing
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import PEERS, SUMMARY, Port
from nightfleet_core.models.statistics import STATISTIC

COUNTER = "num_batches_tracked"  # batch norm counts its steps, and with a momentum never looks


@dataclass(frozen=True)
class Parts:
    """A model's tensors by kind, under the names that devices know them by."""

    trained: Tensors
    statistics: Tensors  # buffers that a training step changes
    frozen: Tensors
    idle: tuple[str, ...]  # those of `trained` that the loss does not depend on, or detaches
    draws: bool  # whether a training step takes random numbers
    modes: Mapping[str, bool]  # for each module, its `training` flag while the model trains

    @property
    def changing(self) -> Tensors:
        return self.trained | self.statistics


_KNOWN: WeakKeyDictionary[Model, Parts] = WeakKeyDictionary()


def parts_of(model: Model) -> Parts:
    if model not in _KNOWN:
        _KNOWN[model] = _sort(model)
    return _KNOWN[model]


def training(model: Model) -> AbstractContextManager[None]:
    return _in_modes(model, parts_of(model).modes)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with _in_modes(model, {}):
        model.eval()
        yield


@contextmanager
def _in_modes(model: nn.Module, modes: Mapping[str, bool]) -> Iterator[None]:
    before = {module: module.training for module in model.modules()}
    # In `eval()` torch has a fused transformer, which cannot be traced and blanks padded places.
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        model.train()  # where modules drop what they have worked out from earlier weights
        for name, module in model.named_modules():
            module.training = modes.get(name, module.training)
        # A distribution would look at the values of its arguments.
        with mock.patch.object(Distribution, "_validate_args", False):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)
        for module, mode in before.items():
            module.training = mode


def call_with(caller: nn.Module, replaced: Mapping[str, Tensor | None], *arguments: Any) -> Any:
    """Call a module with other tensors in place of these of its `model`, and of those tied to them.

    Left to find ties, torch would swap a module that has two names twice, and never swap it back.
    """
    places = {
        f"{path}.{name}": each
        for path, module in caller.named_modules()
        for name, each in (module._parameters | module._buffers).items()
    }
    by_id = {id(places[f"model.{name}"]): each for name, each in replaced.items()}
    swaps: Any = {name: by_id[id(each)] for name, each in places.items() if id(each) in by_id}
    return torch.func.functional_call(caller, swaps, arguments, tie_weights=False)


def _sort(model: Model) -> Parts:
    modes, buffers = _training_modes(model), dict(model.named_buffers())
    after, idle, draws = _one_step(model, modes)
    buffers = {name: each for name, each in buffers.items() if not name.endswith(COUNTER)}
    changed = [name for name, each in buffers.items() if not _same(each, after[name])]
    for name in changed:
        if buffers[name].dtype != torch.float32 or buffers[name].shape != after[name].shape:
            raise Refusal(
                f"training changes its buffer `{name}`, so devices must average it. "
                "Make it float32, and keep its shape."
            )
    parameters = dict(model.named_parameters())
    trained: Tensors = {name: each for name, each in parameters.items() if each.requires_grad}
    rest = (parameters | buffers).items()
    frozen = {name: each for name, each in rest if name not in trained and name not in changed}
    statistics = {STATISTIC + name: buffers[name] for name in changed}
    return Parts(trained, statistics, frozen, idle, draws, modes)


def _training_modes(model: Model) -> dict[str, bool]:
    """`train()`, but for a frozen norm and for a part that the builder left in `eval()`.

    A network that is in `eval()` wherever it has weights to train was only loaded that way.
    """
    modules = dict(model.named_modules())
    learning = [each for each in modules.values() if any(_own_flags(each))]
    is_chosen = any(each.training for each in learning)
    resting = {name for name, each in modules.items() if is_chosen and not each.training}
    resting |= {
        name
        for name, each in modules.items()
        if hasattr(each, "running_mean") and (flags := _own_flags(each)) and not any(flags)
    }
    with _in_modes(model, {}):
        return {name: each.training and name not in resting for name, each in modules.items()}


def _own_flags(module: nn.Module) -> list[bool]:
    return [each.requires_grad for each in module.parameters(recurse=False)]


def _one_step(model: Model, modes: Mapping[str, bool]) -> tuple[Tensors, tuple[str, ...], bool]:
    """The buffers after it, the weights that got no gradient, and whether it drew numbers."""

    def example(port: Port) -> Tensor:
        shape = [3 if isinstance(axis, str) else axis for axis in port.shape]
        return torch.randint(port.ids, shape) if port.ids else torch.rand(shape)

    class Step(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, inputs: Tensors, targets: Tensors) -> tuple[Tensors, tuple[str, ...]]:
            outputs = model(inputs)
            loss = model.loss(outputs, targets | inputs)
            if not loss.requires_grad:
                raise Refusal(
                    "its loss depends on no parameter. Check what it detaches or freezes."
                )
            # Other devices send back a gradient for the summary.
            total = loss.sum() + (outputs[SUMMARY].sum() if PEERS in inputs else 0)
            trained = {name: each for name, each in model.named_parameters() if each.requires_grad}
            found = torch.autograd.grad(total, [*trained.values()], allow_unused=True)
            idle = (name for name, each in zip(trained, found, strict=True) if each is None)
            return dict(model.named_buffers()), tuple(idle)

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        inputs, targets = (
            {name: example(port) for name, port in ports.items()}
            for ports in (features_of(model) or model.inputs, model.targets)
        )
    copies = {name: each.clone() for name, each in model.named_buffers()}
    for name in model.private:
        row = model.get_parameter(name).shape[1:]
        copies[name] = torch.zeros(3, *row, requires_grad=True)
    with _in_modes(model, modes), Drawing(None) as drawing:
        after, idle = call_with(Step(), copies, inputs, targets)
    return after, idle, drawing.count > 0


def _same(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and bool(torch.isclose(one, other, 0, 0, equal_nan=True).all())
