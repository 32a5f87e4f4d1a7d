"""Makes a model's random numbers a function of the input `noise`, so that a seed repeats a run.

Each draw reads the noise from a place of its own, and repeats it to the length that it needs.
Without noise, as in a release, each random number takes its mean.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from export.stand_ins.table import whole
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import NOISE_LENGTH

_STRIDE = 10_124  # the golden section of the noise's length, which keeps starting places apart
_TINY = 1e-7


def _repeated(values: Tensor, shape: Sequence[int]) -> Tensor:
    count = math.prod(shape)
    return values.repeat(count // len(values) + 1)[:count].reshape(shape)


_spread = whole(
    "spread(Tensor values, SymInt[] shape) -> Tensor",
    lambda values, shape: values.new_empty(shape),
    _repeated,
)


class Drawing(TorchDispatchMode):
    """While it is entered, torch's random operators read `noise`."""

    def __init__(self, noise: Tensor | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._noise = noise
        self.count = 0

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded not in func.tags or "attention" in name:
            return func(*args, **kwargs)
        if name == "rrelu_with_noise" and not (args[4:5] and args[4]):  # it draws only to train
            return func(*args, **kwargs)
        result = self._draw(name, [*args, *(kwargs[key] for key in ("p",) if key in kwargs)])
        return args[0].copy_(result) if name.endswith("_") else result

    def _draw(self, name: str, args: Sequence[Any]) -> Any:
        match name.removesuffix("_like"), args:
            case "rand", [like]:
                return self._uniform(like)
            case "uniform_", [like, *bounds]:
                low, high = [*bounds, *(0, 1)[len(bounds) :]][:2]
                return low + (high - low) * self._uniform(like)
            case "randn", [like]:
                return self._normal(like)
            case "normal_", [like, *moments]:
                mean, deviation = [*moments, *(0, 1)[len(moments) :]][:2]
                return mean + deviation * self._normal(like)
            case "normal", [mean, deviation, *shape]:
                return mean + deviation * self._normal(shape[0] if shape else mean + deviation)
            case "exponential_", [like, *rate]:
                return self._take(like, 1.0, lambda u: -(u + _TINY).log()) / math.prod(rate)
            case "bernoulli" | "bernoulli_", [like, *given]:
                chance = given[0] if given else 0.5 if name == "bernoulli_" else like
                if isinstance(chance, Tensor):
                    uniform = self._uniform(like)
                    return chance + 0 * uniform if self._noise is None else 1.0 * (uniform < chance)
                return self._take(like, chance, lambda u: (u < chance).float())
            case "native_dropout", [x, share, is_on]:
                share = 0.0 if is_on is False else share
                kept = self._take(x, 1 - share, lambda u: (u < 1 - share).float())
                return x * kept * (1 / (1 - share) if share < 1 else 0), kept > 0
        raise Refusal(
            f"it draws random numbers with `{name}`, which a graph cannot do. "
            "Make them from torch.rand_like or torch.randn_like."
        )

    def _uniform(self, like: Any) -> Tensor:
        return self._take(like, 0.5, lambda u: u)

    def _normal(self, like: Any) -> Tensor:
        def box_muller(u: Tensor) -> Tensor:
            radius = (-2 * u.clamp(min=_TINY).log()).sqrt()
            return radius * (2 * math.pi * _rolled(u, 1)).cos()

        return self._take(like, 0.0, box_muller)

    def _take(self, like: Any, mean: float, shaped: Callable[[Tensor], Tensor]) -> Tensor:
        shape = list(like.shape if isinstance(like, Tensor) else like)
        self.count += 1
        if self._noise is None:
            return torch.full(shape, float(mean))
        values: Tensor = _spread(shaped(_rolled(self._noise, self.count * _STRIDE)), shape)
        return values


def _rolled(noise: Tensor, places: int) -> Tensor:
    return torch.cat([noise[places % NOISE_LENGTH :], noise[: places % NOISE_LENGTH]])
