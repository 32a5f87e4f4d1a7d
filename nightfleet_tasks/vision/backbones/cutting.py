"""Cuts a backbone in two: the part that stays frozen, and its last blocks, which train."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nightfleet_core.errors import Refusal

_POOLS = nn.MaxPool2d, nn.AvgPool2d


class _Reached(Exception):
    """Ends a pass through the network, and carries what it had made by then."""


@dataclass(frozen=True)
class Cut:
    """The module with which the frozen part ends, and those that follow it, by their names."""

    last_frozen: str
    rest: tuple[str, ...]

    def before(self, network: Any, images: Tensor) -> Tensor:
        def stop(module: object, inputs: object, output: Tensor) -> None:
            raise _Reached(output)

        with network.get_submodule(self.last_frozen).register_forward_hook(stop):
            try:
                network.forward_features(images)
            except _Reached as reached:
                made: Tensor = reached.args[0]
                return made
        raise LookupError(f"{self.last_frozen} is never called")

    def after(self, network: Any, maps: Tensor) -> Tensor:
        """What `forward_features` gives, from what `before` gave."""
        for name in self.rest:
            maps = network.get_submodule(name)(maps)
        return maps


def cut_before(network: Any, blocks: int, images: Tensor) -> Cut:
    """A block is what timm lists in `feature_info`: a stage, or a layer of a transformer."""
    ends = [each["module"] for each in getattr(network, "feature_info", ())]
    if blocks >= len(ends):
        raise Refusal(
            f"this backbone can train at most {max(0, len(ends) - 1)} blocks. Lower train_blocks."
        )
    last_frozen, wanted = ends[-1 - blocks], network.forward_features(images)
    following = tuple(_following(network, last_frozen))
    # Pooling learns nothing, and the features that are kept after it are a quarter as large.
    if following and isinstance(network.get_submodule(following[0]), _POOLS):
        last_frozen, following = following[0], following[1:]
    # Nothing says in which order modules are called, so only a trial can show that these do.
    try:
        maps = Cut(last_frozen, ()).before(network, images)
        for count, name in enumerate(following, 1):
            maps = network.get_submodule(name)(maps)
            if maps.shape == wanted.shape and torch.equal(maps, wanted):
                return Cut(last_frozen, following[:count])
    except (AttributeError, LookupError, NotImplementedError, RuntimeError, TypeError, ValueError):
        pass
    raise Refusal(
        f"this backbone is no plain chain of modules after {last_frozen}, so it cannot be cut "
        "there. Choose another train_blocks, or 0."
    )


def _following(network: Any, name: str) -> Iterator[str]:
    """The modules that are declared after this one: its siblings, then its parent's, and so on."""
    while name:
        parent, _, own = name.rpartition(".")
        siblings = [each for each, _ in network.get_submodule(parent).named_children()]
        yield from (f"{parent}.{each}".lstrip(".") for each in siblings[siblings.index(own) + 1 :])
        name = parent
