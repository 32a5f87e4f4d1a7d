"""Embeddings and distances, in the plain forms that their quick kernels stand for."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from export.stand_ins.table import stands_in_for
from nightfleet_core.errors import Refusal


@stands_in_for(functional.embedding)
def _embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    if max_norm is not None:
        raise Refusal(
            "its embedding has a max_norm, which changes weights while it answers. "
            "Normalise the embedding's output instead."
        )
    return functional.embedding(input, weight, padding_idx, scale_grad_by_freq=scale_grad_by_freq)


@stands_in_for(functional.embedding_bag)
def _bag(input: Tensor, weight: Tensor, offsets: Tensor | None = None, **options: Any) -> Any:
    if offsets is not None:
        raise Refusal(
            "its EmbeddingBag takes offsets. Give it rows of one length, with a padding_idx."
        )
    padding, mode = options.get("padding_idx"), options.get("mode", "mean")
    rows = _embedding(input, weight, padding, options.get("max_norm"))
    counts = (input != (-1 if padding is None else padding % weight.shape[0]))[..., None]
    if mode == "max":
        return torch.where(counts.any(1), rows.masked_fill(~counts, -math.inf).max(1).values, 0)
    if (factors := options.get("per_sample_weights")) is not None:
        rows = rows * factors[..., None]
    total = (rows * counts).sum(1)
    return total if mode == "sum" else total / counts.sum(1).clamp(min=1)


@stands_in_for(torch.cdist)
def _distances(x1: Tensor, x2: Tensor, p: float = 2, compute_mode: str = "") -> Any:
    return torch.linalg.vector_norm(x1[..., None, :] - x2[..., None, :, :], p, -1)
