"""Norms. torch would fix their widths, and change running statistics without saying so."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.stand_ins.table import (
    is_learning,
    require,
    require_equal,
    stands_in_for,
    whole,
    with_gradient,
)


def _like(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(each.new_empty(each.shape) for each in tensors)


_by_batch = whole(
    "norm_by_batch(Tensor x, Tensor scale, Tensor shift, float eps, Tensor? running_mean,"
    " Tensor? running_variance, float momentum) -> (Tensor, Tensor, Tensor)",
    lambda x, scale, *_: _like(x, scale, scale),
)
_by_batch_back = whole(
    "norm_by_batch_backward(Tensor upstream, Tensor x, Tensor scale, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    lambda _, x, scale, *__: _like(x, scale, scale),
)
_by_statistics = whole(
    "norm_by_statistics(Tensor x, Tensor scale, Tensor shift, Tensor mean, Tensor variance,"
    " float eps) -> Tensor",
    lambda x, *_: x.new_empty(x.shape),
)
_by_rows = whole(
    "norm_by_rows(Tensor x, Tensor scale, Tensor shift, float eps) -> Tensor",
    lambda x, *_: x.new_empty(x.shape),
)
_by_rows_back = whole(
    "norm_by_rows_backward(Tensor upstream, Tensor x, Tensor scale, Tensor shift, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    lambda _, x, scale, *__: _like(x, scale, scale),
)
_by_groups = whole(
    "norm_by_groups(Tensor x, Tensor scale, Tensor shift, int groups, bool learns, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape[:2]), x.new_empty(x.shape[:2])),
)
_by_groups_back = whole(
    "norm_by_groups_backward(Tensor upstream, Tensor x, Tensor scale, int groups, float eps)"
    " -> (Tensor, Tensor, Tensor)",
    lambda _, x, scale, *__: _like(x, scale, scale),
)

_MISFIT = "a norm's weights do not fit its input"


@with_gradient
def _learn_by_batch(x: Tensor, scale: Tensor, shift: Tensor, eps: float, running: Any) -> Any:
    results = _by_batch(x, scale, shift, eps, *running)
    return results, lambda upstream: _by_batch_back(upstream, x, scale, eps)


@with_gradient
def _learn_by_rows(*arguments: Any) -> Any:
    return _by_rows(*arguments), lambda upstream: _by_rows_back(upstream, *arguments)


@with_gradient
def _learn_by_groups(x: Tensor, scale: Tensor, shift: Tensor, groups: int, eps: float) -> Any:
    results = _by_groups(x, scale, shift, groups, True, eps)
    return results, lambda upstream: _by_groups_back(upstream, x, scale, groups, eps)


@stands_in_for(functional.batch_norm)
def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    x = input
    scale, shift = _scale_and_shift(x, x.shape[1:2], weight, bias, running_mean, running_var)
    if training:
        running = running_mean, running_var
        y, *moved = _learn_by_batch(x, scale, shift, eps, (*running, momentum))
        for old, new in zip(running, moved, strict=True):
            if old is not None:
                old.copy_(new)
        return y
    assert running_mean is not None and running_var is not None
    if not is_learning(x, scale, shift):
        return _by_statistics(x, scale, shift, running_mean, running_var, eps)
    factor, upright = scale * (running_var + eps).rsqrt(), (-1, *[1] * (x.ndim - 2))
    return x * factor.view(upright) + (shift - running_mean * factor).view(upright)


@stands_in_for(functional.group_norm)
def _group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    if num_groups > 1:  # groups must stay equal, so the width cannot be free
        require(int(input.shape[1]) % num_groups == 0, _MISFIT)
    return _in_groups(input, num_groups, weight, bias, eps)[0]


@stands_in_for(functional.instance_norm)
def _instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    if not use_input_stats:
        return _batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    y, mean, variance = _in_groups(input, 0, weight, bias, eps)
    if running_mean is not None and running_var is not None:
        count = math.prod(input.shape[2:])
        for running, new in ((running_mean, mean), (running_var, variance * count / (count - 1))):
            running.copy_(running * (1 - momentum) + new.mean(0) * momentum)
    return y


def _in_groups(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Any:
    """With 0 for `groups`, each channel is its own."""
    scale, shift = _scale_and_shift(x, x.shape[1:2], weight, bias)
    if is_learning(x, scale, shift):
        return _learn_by_groups(x, scale, shift, groups, eps)
    return _by_groups(x, scale, shift, groups, False, eps)


@stands_in_for(functional.layer_norm)
def _layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Any:
    shape = input.shape[-len(normalized_shape) :]
    return _learn_by_rows(input, *_scale_and_shift(input, shape, weight, bias), eps)


@stands_in_for(functional.rms_norm)
def _rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Any:
    power = (input * input).mean(list(range(-len(normalized_shape), 0)), keepdim=True)
    y = input * (power + (torch.finfo().eps if eps is None else eps)).rsqrt()
    return y if weight is None else y * weight


@stands_in_for(torch._weight_norm)
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Any:
    others = [axis for axis in range(v.ndim) if dim == -1 or axis != dim % v.ndim]
    return v * (g * ((v * v).sum(others, keepdim=True) if others else v * v).rsqrt())


def _scale_and_shift(x: Tensor, shape: Sequence[int], *given: Tensor | None) -> list[Tensor]:
    """`given` starts with the norm's own, which it may lack."""
    for each in given:
        for found, wanted in zip(shape if each is None else each.shape, shape, strict=True):
            require_equal(found, wanted, _MISFIT)
    weight, bias = given[:2]
    return [
        x.new_ones(shape) if weight is None else weight,
        x.new_zeros(shape) if bias is None else bias,
    ]
