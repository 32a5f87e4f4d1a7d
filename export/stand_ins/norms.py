"""Batch norm, whose running statistics torch changes without saying so."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.stand_ins.table import stands_in_for, whole


def _like(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(each.new_empty(each.shape) for each in tensors)


_by_batch = whole(
    "norm_by_batch(Tensor x, Tensor scale, Tensor shift, float eps) -> (Tensor, Tensor, Tensor)",
    lambda x, scale, *_: _like(x, scale, scale),
)
_by_batch_back = whole(
    "norm_by_batch_backward(Tensor upstream, Tensor x, Tensor scale, Tensor mean, Tensor variance,"
    " float eps) -> (Tensor, Tensor, Tensor)",
    lambda _, x, scale, *__: _like(x, scale, scale),
)
_by_statistics = whole(
    "norm_by_statistics(Tensor x, Tensor scale, Tensor shift, Tensor mean, Tensor variance,"
    " float eps) -> Tensor",
    lambda x, *_: x.new_empty(x.shape),
)


class _ByBatch(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Any:
        y, mean, variance = _by_batch(x, scale, shift, eps)
        context.save_for_backward(x, scale, mean, variance)
        context.mark_non_differentiable(mean, variance)
        context.set_materialize_grads(False)
        context.eps = eps
        return y, mean, variance

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> Any:
        return *_by_batch_back(upstream[0], *context.saved_tensors, context.eps), None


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
    x, channels = input, input.shape[1]
    for each in (running_mean, running_var, weight, bias):
        torch._check(each is None or each.shape[0] == channels)  # type: ignore[no-untyped-call]
    scale = x.new_ones(channels) if weight is None else weight
    shift = x.new_zeros(channels) if bias is None else bias
    if training:
        y, mean, variance = _ByBatch.apply(x, scale, shift, eps)  # type: ignore[no-untyped-call]
        if running_mean is not None and running_var is not None:
            count = x.new_ones(()) * math.prod([x.shape[0], *x.shape[2:]])
            unbiased = variance * (count / (count - 1).clamp(min=1))
            for running, new in ((running_mean, mean), (running_var, unbiased)):
                running.copy_(running * (1 - momentum) + new * momentum)
        return y
    assert running_mean is not None and running_var is not None
    if not (x.requires_grad or scale.requires_grad or shift.requires_grad):
        return _by_statistics(x, scale, shift, running_mean, running_var, eps)
    factor, upright = scale * (running_var + eps).rsqrt(), (-1, *[1] * (x.ndim - 2))
    return x * factor.view(upright) + (shift - running_mean * factor).view(upright)
