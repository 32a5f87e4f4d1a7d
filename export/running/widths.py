"""Makes the modules that remember their width follow their pruned weights."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch import nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.instancenorm import _InstanceNorm


@contextmanager
def fitted_to_widths(model: nn.Module) -> Iterator[None]:
    with ExitStack() as changes:
        for module in model.modules():
            if fitted := _fitted(module):
                changes.enter_context(mock.patch.multiple(module, **fitted))
        yield


def _fitted(module: Any) -> dict[str, Any]:
    if isinstance(module, _ConvNd):
        is_depthwise = 1 < module.groups == module.in_channels == module.out_channels
        return {"groups": module.weight.shape[0]} if is_depthwise else {}
    if isinstance(module, nn.LayerNorm | nn.RMSNorm) and module.weight is not None:
        return {"normalized_shape": module.weight.shape}
    if isinstance(module, _InstanceNorm) and module.weight is not None:
        return {"num_features": module.weight.shape[0]}
    return {}
