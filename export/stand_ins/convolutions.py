"""Convolutions, whose widths torch would fix, and the functions that can be written as one."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.stand_ins.table import (
    each_axis,
    is_learning,
    require,
    require_equal,
    sides_of,
    stands_in_for,
    whole,
    with_gradient,
)

# `pads` has those before each axis, then those after. A depthwise layer has 0 for `groups`.
_HOW = "int[] stride, int[] pads, int[] dilation, int groups"
_CHANNELS = "a convolution's weights do not fit the channels of its input"

_convolve = whole(
    f"convolve(Tensor x, Tensor kernel, Tensor? bias, SymInt[] shape, bool learns, {_HOW})"
    " -> Tensor",
    lambda x, _kernel, _bias, shape, *_: x.new_empty(shape),
)
_convolve_back = whole(
    f"convolve_back(Tensor x, Tensor kernel, Tensor? bias, SymInt[] shape, bool learns, {_HOW})"
    " -> Tensor",
    lambda x, _kernel, _bias, shape, *_: x.new_empty(shape),
)
_gradients = whole(
    f"convolve_gradients(Tensor upstream, Tensor x, Tensor kernel, bool is_back, {_HOW})"
    " -> (Tensor, Tensor, Tensor)",
    lambda upstream, x, kernel, *_: tuple(
        x.new_empty(shape) for shape in (x.shape, kernel.shape, upstream.shape[1:2])
    ),
)


def _step(
    x: Tensor, kernel: Tensor, bias: Tensor | None, shape: list[int], is_back: bool, how: Any
) -> Any:
    y = (_convolve_back if is_back else _convolve)(x, kernel, bias, shape, True, *how)
    return y, lambda upstream: _gradients(upstream, x, kernel, is_back, *how)


_learn = with_gradient(_step)


@stands_in_for(torch.conv1d, torch.conv2d, torch.conv3d)
def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if input.ndim < weight.ndim:
        return _convolution(input[None], weight, bias, stride, padding, dilation, groups)[0]
    stride, dilation = (each_axis(each, weight.ndim - 2) for each in (stride, dilation))
    reach = [apart * (size - 1) for apart, size in zip(dilation, sides_of(weight), strict=True)]
    if padding == "same":
        pads = [each // 2 for each in reach] + [each - each // 2 for each in reach]
    else:
        pads = each_axis(0 if padding == "valid" else padding, len(reach)) * 2
    sides = [
        (side + pads[axis] + pads[axis + len(reach)] - reach[axis] - 1) // stride[axis] + 1
        for axis, side in enumerate(sides_of(input))
    ]
    require_equal(input.shape[1], _times(weight.shape[1], groups), _CHANNELS)
    shape = [input.shape[0], weight.shape[0], *sides]
    rest = [each - pad for each, pad in zip(reach * 2, pads, strict=True)]
    is_plain = (
        isinstance(groups, int) and {groups, *stride} == {1} and min(rest) >= 0 and any(reach)
    )
    if is_plain and is_learning(input, weight) and _narrows(weight):
        # The same sum as a transposed convolution, which copies its output and not its input.
        mirrored = weight.transpose(0, 1).flip(list(range(2, weight.ndim)))
        return _apply(input, mirrored, bias, shape, True, (stride, rest, dilation), 1)
    return _apply(input, weight, bias, shape, False, (stride, pads, dilation), groups)


@stands_in_for(torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d)
def _transposed_convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    how = stride, padding, output_padding, groups, dilation
    if input.ndim < weight.ndim:
        return _transposed_convolution(input[None], weight, bias, *how)[0]
    stride, padding, extra, dilation = (
        each_axis(each, weight.ndim - 2) for each in (stride, padding, output_padding, dilation)
    )
    sides = [
        (side - 1) * stride[axis]
        - 2 * padding[axis]
        + dilation[axis] * (size - 1)
        + extra[axis]
        + 1
        for axis, (side, size) in enumerate(zip(sides_of(input), sides_of(weight), strict=True))
    ]
    # ONNX allows less output padding than a stride. Blank input makes up the rest.
    if any(blanks := [more // step for more, step in zip(extra, stride, strict=True)]):
        input = functional.pad(input, [n for count in reversed(blanks) for n in (0, count)])
    require_equal(input.shape[1], weight.shape[0], _CHANNELS)
    shape = [input.shape[0], _times(weight.shape[1], groups), *sides]
    return _apply(input, weight, bias, shape, True, (stride, padding * 2, dilation), groups)


def _times(*lengths: Any) -> Any:
    """torch is slow to multiply a free length, even by 1."""
    factors = [each for each in lengths if not isinstance(each, int) or each != 1]
    return factors[0] if len(factors) == 1 else math.prod(factors)


def _narrows(kernel: Tensor) -> bool:
    units, channels = kernel.shape[:2]
    return isinstance(units, int) and 2 * units <= (channels if isinstance(channels, int) else 16)


def _apply(
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    shape: list[int],
    is_back: bool,
    window: tuple[list[int], ...],
    groups: int,
) -> Any:
    if bias is not None:
        require_equal(bias.shape[0], shape[1], "a convolution's bias does not fit it")
    require(min(shape[2:]) > 0, "a convolution's kernel is larger than its input")
    if not isinstance(groups, int) or groups > 1:
        if kernel.shape[1] == 1 and kernel.shape[0] == groups:
            groups = 0
        else:  # groups must stay equal, so these widths cannot be free
            groups, _, _ = map(int, (groups, *kernel.shape[:2]))
    if is_learning(x, kernel, bias):
        return _learn(x, kernel, bias, shape, is_back, (*window, groups))
    return (_convolve_back if is_back else _convolve)(
        x, kernel, bias, shape, False, *window, groups
    )


@stands_in_for(functional.unfold)
def _unfold(
    input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    planes = input.reshape(-1, 1, *input.shape[-2:])
    patches = _convolution(planes, _pickers(kernel_size), None, stride, padding, dilation)
    count = input.shape[-3] * patches.shape[1]
    return patches.reshape(*input.shape[:-3], count, patches.shape[2] * patches.shape[3])


@stands_in_for(functional.fold)
def _fold(
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    pickers, pair = _pickers(kernel_size), partial(each_axis, rank=2)
    axes = zip(*map(pair, (output_size, kernel_size, dilation, padding, stride)), strict=True)
    steps, rest = zip(
        *(
            divmod(side + 2 * pad - apart * (size - 1) - 1, by)
            for side, size, apart, pad, by in axes
        ),
        strict=True,
    )
    patches = input.reshape(-1, pickers.shape[0], steps[0] + 1, steps[1] + 1)
    planes = _transposed_convolution(patches, pickers, None, stride, padding, rest, 1, dilation)
    return planes.reshape(*input.shape[:-2], input.shape[-2] // pickers.shape[0], *planes.shape[2:])


def _pickers(size: Any) -> Tensor:
    """A kernel for each place in a window, which copies that place."""
    sides = each_axis(size, 2)
    return torch.eye(math.prod(sides)).reshape(-1, 1, *sides)
