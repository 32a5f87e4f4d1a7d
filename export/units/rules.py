"""How units pass through each kind of operator. One that has no rule keeps all its units whole.

A rule may let an axis pass only if the operator treats all places on it alike, so that shuffling
the units in every weight would leave the model's outputs as they are.
"""

from typing import Any

import torch

from export.units import arranging
from export.units.axes import NO_LAYER, Axes, Axis, fresh, like
from export.units.following import Rule, Use


def _elementwise(use: Use) -> list[Axes]:
    return [_broadcast(use, [use.axes_of(each) for each in use.tensors])]


def _broadcast(use: Use, operands: list[Axes]) -> Axes:
    made = fresh(use.shape)
    for axes in operands:
        for axis, result in zip(reversed(axes), reversed(made), strict=False):
            if axis.length > 1:
                use.join(axis, result)
    return made


def _blank(use: Use) -> list[Axes]:
    """Its shape may come from a weight's or be fixed. Only trying tells."""
    return [fresh(use.shape)]


def _reduced(use: Use) -> list[Axes]:
    axes, named = use.first, use.given.get("dim")
    if len(use.tensors) > 1 or not axes:  # `max` of two tensors
        return _elementwise(use)
    named = [named] if isinstance(named, int) else named or range(len(axes))
    gone = {each % len(axes) for each in named}
    made = [Axis(1, NO_LAYER) if at in gone else like(axis) for at, axis in enumerate(axes)]
    if len(use.shape) < len(axes):
        made = [axis for at, axis in enumerate(made) if at not in gone]
    return [made] * len(use.results)


def _product(use: Use) -> list[Axes]:
    *added, left, right = (use.axes_of(each) for each in use.tensors)
    inner = right[-2] if len(right) > 1 else right[0]
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else []
    _link(use, left[-1], inner, made=[*rows, *columns])
    if len(left) > 2:
        use.join(left[0], right[0])
    return [_broadcast(use, [[*left[:-2], *rows, *columns], *added])]


def _convolution(use: Use) -> list[Axes]:
    x, kernel, *bias = (use.axes_of(each) for each in use.tensors)
    units, channels = (kernel[1], kernel[0]) if use.given["transposed"] else kernel[:2]
    use.keep_whole([*x[2:], *kernel[2:]])
    if (groups := use.given["groups"]) == 1:
        _link(use, x[1], channels, made=[units])
    elif groups == x[1].length == use.shape[1]:  # depthwise, so each channel has its own kernel
        use.join(x[1], units := kernel[0])
    else:
        units.note_made()
        [units] = fresh(use.shape[1:2])
        grouped = [x[1], *kernel[:2], units]
        use.keep_whole(grouped, "its units are dealt among the groups of a convolution.")
    for [each] in bias:
        use.join(units, each)
    return [[like(x[0]), like(units), *fresh(use.shape[2:], NO_LAYER)]]


def _link(use: Use, one: Axis, other: Axis, made: Axes) -> None:
    use.join(one, other)
    one.is_read = other.is_read = True
    for axis in made:
        axis.note_made()


def _embedding(use: Use) -> list[Axes]:
    rows, width = use.first
    use.keep_whole([rows, *(axis for each in use.tensors[1:] for axis in use.axes_of(each))])
    width.note_made()
    return [[*fresh(use.shape[:-1], NO_LAYER), like(width)]]


def _norm(use: Use) -> list[Axes]:
    """One whose weights have a number for each channel, or for each place on the last axes."""
    x, weights = use.first, [use.axes_of(each) for each in use.tensors[1:]]
    channels = x[-len(shape) :] if (shape := use.given.get("normalized_shape")) else x[1:2]
    if use.given.get("group", 1) > 1:
        use.keep_whole(channels, "its units are dealt among the groups of a norm.")
    for axes in weights:
        for axis, channel in zip(axes, channels, strict=True):
            use.join(channel, axis)
    if (scale := use.given.get("weight")) is not None:
        use.axes_of(scale)[0].is_scale = True
    return [[*map(like, x)]]


_NAMED: dict[Rule, str] = {
    arranging.unchanged: "alias clone detach to_copy",
    arranging.permuted: "permute t transpose",
    arranging.expanded: "expand repeat",
    arranging.reshaped: "reshape_alias squeeze unsafe_view unsqueeze view",
    arranging.concatenated: "cat stack",
    arranging.split: "split split_with_sizes unsafe_split",
    arranging.gated: "glu",
    arranging.along: "cumprod cumsum flip index_select roll select slice sort topk unbind",
    arranging.padded: "constant_pad_nd reflection_pad1d reflection_pad2d replication_pad1d "
    "replication_pad2d",
    arranging.resampled: "adaptive_avg_pool2d adaptive_max_pool2d avg_pool2d "
    "max_pool2d_with_indices upsample_bicubic2d upsample_bilinear2d upsample_linear1d "
    "upsample_nearest1d upsample_nearest2d upsample_nearest_exact1d upsample_nearest_exact2d",
    arranging.indexed: "index",
    # torch marks most of these as `pointwise`, but not these.
    _elementwise: "celu copy elu empty_like fill full_like gelu hardshrink hardsigmoid hardswish "
    "hardtanh leaky_relu log_sigmoid_forward log_softmax masked_fill mish ones_like prelu_kernel "
    "safe_softmax silu softmax softplus softshrink threshold weight_norm_interface zero zeros_like",
    _blank: "empty full new_empty new_full new_ones new_zeros ones spread zeros",
    _reduced: "all amax amin any linalg_vector_norm logsumexp max mean min prod std "
    "std_mean sum var var_mean",
    _product: "addmm addmv baddbmm bmm dot mm mv",
    _convolution: "convolution",
    _embedding: "embedding embedding_bag embedding_bag_forward_only",
    _norm: "native_batch_norm native_group_norm native_layer_norm",
}
_RULES = {name: rule for rule, names in _NAMED.items() for name in names.split()}


def rule_for(operator: Any, name: str) -> Rule | None:
    return _RULES.get(name, _elementwise if torch.Tag.pointwise in operator.tags else None)
