"""Pooling, upsampling and padding with an image's own pixels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.stand_ins.table import (
    STAND_INS,
    each_axis,
    is_learning,
    require,
    sides_of,
    stands_in_for,
    whole,
    with_gradient,
)

# `kind` is one of the `KINDS` of blends, and `settings` has that one's numbers for each side.
_resample = whole(
    "resample(Tensor x, int[] sides, bool learns, str kind, float[] settings) -> Tensor",
    lambda x, sides, *_: x.new_empty([*x.shape[:2], *sides]),
)
_resample_back = whole(
    "resample_backward(Tensor upstream, int[] sides, str kind, float[] settings) -> Tensor",
    lambda upstream, sides, *_: upstream.new_empty([*upstream.shape[:2], *sides]),
)
_WINDOW = "int[] size, int[] stride, int[] pads, int[] dilation"
_max_pool = whole(
    f"max_pool(Tensor x, int[] sides, bool learns, {_WINDOW}) -> Tensor",
    lambda x, sides, *_: x.new_empty([*x.shape[:2], *sides]),
)
_max_pool_places = whole(
    f"max_pool_places(Tensor x, int[] sides, {_WINDOW}) -> Tensor",
    lambda x, sides, *_: x.new_empty([*x.shape[:2], *sides], dtype=torch.int64),
)
_max_pool_back = whole(
    f"max_pool_backward(Tensor upstream, Tensor x, {_WINDOW}) -> Tensor",
    lambda _, x, *__: x.new_empty(x.shape),
)


@with_gradient
def _learn_resampled(x: Tensor, sides: list[int], how: Any) -> Any:
    given = sides_of(x)
    return _resample(x, sides, True, *how), lambda upstream: [_resample_back(upstream, given, *how)]


@with_gradient
def _learn_maxima(x: Tensor, sides: list[int], window: Any) -> Any:
    y = _max_pool(x, sides, True, *window)
    return y, lambda upstream: [_max_pool_back(upstream, x, *window)]


def _resampled(x: Tensor, sides: list[int], kind: str, *columns: Any) -> Any:
    """Each of `columns` is one setting, for all sides or for each."""
    if x.ndim == len(sides) + 1:
        return _resampled(x[None], sides, kind, *columns)[0]
    sides_of(x)
    rows = zip(*(each_axis(column, len(sides)) for column in columns), strict=True)
    how = kind, [float(setting) for row in rows for setting in row]
    return _learn_resampled(x, sides, how) if is_learning(x) else _resample(x, sides, False, *how)


def _is_any_free(lengths: Sequence[Any]) -> bool:
    return not all(isinstance(length, int) for length in lengths)


def _windows(
    x: Tensor, rank: int, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> tuple[list[int], list[list[int]]]:
    """The sides that pooling leaves, and its settings for each."""
    window = [each_axis(each, rank) for each in (size, stride or size, padding, dilation)]
    sides = []
    for side, wide, step, pad, apart in zip(map(int, x.shape[-rank:]), *window, strict=True):
        room = side + 2 * pad - apart * (wide - 1) - 1
        last = -(-room // step) if ceil_mode else room // step
        sides.append(last if ceil_mode and last * step >= side + pad else last + 1)
    require(min(sides) > 0, "a pooling's window is larger than its input")
    return sides, window


def _maxima(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    x = input[None] if input.ndim == rank + 1 else input
    sides, window = _windows(x, rank, kernel_size, stride, padding, dilation, ceil_mode)
    y = _learn_maxima(x, sides, window) if is_learning(x) else _max_pool(x, sides, False, *window)
    results = [y, _max_pool_places(x.detach(), sides, *window)] if return_indices else [y]
    results = results if x is input else [each[0] for each in results]
    return tuple(results) if return_indices else results[0]


def _means(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    sides, window = _windows(input, rank, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override:
        return _resampled(input, sides, "sum", *window[:3]) / divisor_override
    return _resampled(input, sides, "mean", *window[:3], count_include_pad)


def _wanted_sides(x: Tensor, rank: int, wanted: Any) -> list[int]:
    pairs = zip(each_axis(wanted, rank), x.shape[-rank:], strict=True)
    return [int(side if each is None else each) for each, side in pairs]


def _adaptive_means(rank: int, input: Tensor, output_size: Any) -> Any:
    sides = _wanted_sides(input, rank, output_size)
    if set(sides) == {1} and _is_any_free(input.shape[-rank:]):
        return input.mean(list(range(-rank, 0)), keepdim=True)
    return _resampled(input, sides, "area")


def _adaptive_maxima(
    rank: int, input: Tensor, output_size: Any, return_indices: bool = False
) -> Any:
    sides = _wanted_sides(input, rank, output_size)
    pairs = list(zip(map(int, input.shape[-rank:]), sides, strict=True))
    size = [
        max(-(-(at + 1) * given // made) - at * given // made for at in range(made))
        for given, made in pairs
    ]
    if any(given % made for given, made in pairs):
        input = _resampled(input, [a * b for a, b in zip(sides, size, strict=True)], "apart", size)
    return _maxima(rank, input, size)


def _power_means(
    rank: int,
    input: Tensor,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Any:
    means = _means(rank, input.pow(norm_type), kernel_size, stride, 0, ceil_mode)
    total = means.sign() * means.abs().relu() * math.prod(each_axis(kernel_size, rank))
    return total.pow(1 / norm_type)


def _unpooled(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Any:
    window = (each_axis(each, rank) for each in (kernel_size, stride or kernel_size, padding))
    axes = zip(input.shape[-rank:], *window, strict=True)
    sides = [(side - 1) * step + wide - 2 * pad for side, wide, step, pad in axes]
    sides = list(output_size[-rank:]) if output_size else sides
    blank = input.new_zeros(*input.shape[:-rank], math.prod(sides))
    return blank.scatter(-1, indices.flatten(-rank), input.flatten(-rank)).view(
        *blank.shape[:-1], *sides
    )


_POOLS: dict[str, Callable[..., Any]] = {
    "max_pool{}d": _maxima,
    "max_pool{}d_with_indices": _maxima,
    "avg_pool{}d": _means,
    "adaptive_avg_pool{}d": _adaptive_means,
    "adaptive_max_pool{}d": _adaptive_maxima,
    "lp_pool{}d": _power_means,
    "max_unpool{}d": _unpooled,
}
for _rank in (1, 2, 3):
    for _name, _stand_in in _POOLS.items():
        STAND_INS[getattr(functional, _name.format(_rank))] = partial(_stand_in, _rank)
    STAND_INS[getattr(torch, f"max_pool{_rank}d")] = partial(_maxima, _rank)


@stands_in_for(functional.interpolate)
def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    if antialias or input.dtype != torch.float32 or _is_any_free(input.shape[2:]):
        return NotImplemented
    given = sides_of(input)
    if size is None:
        scales = each_axis(scale_factor, len(given))
        size = [math.floor(side * scale) for side, scale in zip(given, scales, strict=True)]
    sides = _wanted_sides(input, len(given), size)
    if mode == "area":
        return _resampled(input, sides, "area")
    if scale_factor is None or recompute_scale_factor:
        scales = [made / side for made, side in zip(sides, given, strict=True)]
    kind = mode.removeprefix("bi").removeprefix("tri")
    return _resampled(input, sides, kind, scales, bool(align_corners))


@stands_in_for(functional.pad)
def _pad(input: Tensor, pad: Any, mode: str = "constant", value: float | None = None) -> Any:
    if mode == "constant" or min(pad) < 0 or _is_any_free(input.shape[-(len(pad) // 2) :]):
        return NotImplemented
    before, after = list(pad[-2::-2]), list(pad[::-2])
    axes = zip(input.shape[-len(before) :], before, after, strict=True)
    return _resampled(input, [int(sum(lengths)) for lengths in axes], mode, before)


@stands_in_for(functional.local_response_norm)
def _local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Any:
    squares = (input * input).flatten(2)[:, None]
    sides = sides_of(squares)
    nearby = _resampled(squares, sides, "mean", [size, 1], 1, [size // 2, 0], True)
    return input / (nearby.reshape(input.shape) * alpha + k).pow(beta)
