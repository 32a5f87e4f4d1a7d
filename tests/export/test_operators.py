"""`compile_graphs` refuses a graph that differs from torch, so to compile is to pass."""

import pytest
import torch
from torch.nn import functional as fn

from export.compiler import compile_graphs
from tests.export.models import Formula


def repeats(x):
    """A repeated operator's result is a view of its own argument, and has its own type."""
    one, other = x * 2, x * 3
    rows = one[:, 1], other[:, 1]
    other += 1
    return rows[0] * rows[1] * ((x[:, 0] > 0) * 2 + (x[:, 0] > 0) * 2.0)


def in_place(x):
    y = x.clone()
    y[:, 1] *= 2
    y[:, :, 2:4] = x[:, :, :2].exp()
    y += 1
    y[y > 2] = 0.5
    return y.relu_()


FORMULAS = {
    "arithmetic": lambda x: (2 - x) / (x * x + 1) + torch.sub(x, -x, alpha=3) ** 3 + 1 / (x + 9),
    "curves": lambda x: x.sin() + x.cos().log() + x.erf() + x.tanh() * x.sigmoid() + x.abs(),
    "roots": lambda x: (x + 2).sqrt() + (x + 3).rsqrt() + x.floor() * x.ceil(),
    "near zero": lambda x: (x * 1e-9).log1p() * 1e9 + (x * 1e-9).expm1() * 2e9,
    "activations": lambda x: fn.softplus(200 * x) / 200 + fn.softplus(x, 2) + fn.silu(x) + x.relu(),
    "more activations": lambda x: (
        fn.gelu(x) + fn.elu(x) + fn.leaky_relu(x) + fn.logsigmoid(x) + fn.hardtanh(x, -0.2, 0.3)
    ),
    "hard activations": lambda x: (
        fn.hardswish(5 * x) + fn.hardsigmoid(5 * x) + fn.relu6(9 * x) + fn.celu(x, 0.5) + fn.mish(x)
    ),
    "rounding": lambda x: (
        x % 0.3
        + x.fmod(0.4)
        + (3 * x).trunc()
        + (4 * x).round()
        + x.div(0.3, rounding_mode="floor")
    ),
    "angles": lambda x: (
        x.atan2(x.flip(1) - 0.1) + x.tanh().asin() + x.sinh() + (x * x + 1).log10() + x.exp2()
    ),
    "flags": lambda x: (
        x * ((x > 0).any(1, True) ^ (x > -1).all(2, True)) + fn.gelu(x, approximate="tanh")
    ),
    "orders": lambda x: x.sort(1).values + x.topk(2).values.sum(2, True) + x.roll(2, 2).tril(1),
    "several indices": lambda x: (
        x[:, [0, -1], [1, 1]].sum(1) + x[[0, 0], :, [2, -1]].sum() + x[:, [[1], [2]], [0, 3]].std()
    ),
    "diagonals": lambda x: x.diagonal(1, 1, 2).diag_embed() + x.unfold(2, 4, 2)[:, :, 1],
    "distances": lambda x: torch.cdist(x, x + 1) + fn.cosine_similarity(x, x + 1, 2)[..., None],
    "bounds": lambda x: x.clamp(-0.2, 0.3) + x.clamp(min=0.1) + x.maximum(-x) + x.minimum(x * x),
    "choices": lambda x: torch.where((x > 0) & ~(x >= 0.4) | (x < -0.5), x, 0.5) * (x != 2),
    "detach": lambda x: x * x.detach(),
    "softmax": lambda x: x.softmax(1) + x.log_softmax(-1) + x.softmax(0) + x.logsumexp(1, True),
    "sums": lambda x: x.sum((0, 2), keepdim=True) + x.mean(0) + x.mean() + x.cumsum(2),
    "extremes": lambda x: x.amax(1) + x.amin(1) + x.max(1).values + x.min() + x.max(),
    "spread": lambda x: fn.layer_norm(x, (6,)) + x.var(1, keepdim=True) + x.std() + x.norm(),
    "products": lambda x: torch.einsum("bij,bkj->bik", x, x) @ x @ x[0].T @ x[0, :, 0],
    "axes": lambda x: x.permute(2, 0, 1).transpose(0, 2).flip(0, 1)[None].squeeze(0).reshape(-1, 3),
    "copies": lambda x: x[:, :1].expand(-1, 3, -1).repeat(2, 1, 1, 2),
    "slices": lambda x: x[:, 1:-1, ::2] * x[:, -1, None, 3:] + x[-1, 0, -2],
    "pieces": lambda x: (
        torch.stack(x.unbind(1)[::-1]) * torch.cat(x.split([1, 5], 2)[::-1], 2)[:, 0]
    ),
    "padding": lambda x: fn.pad(x, (1, 2, 0, 1), value=0.5),
    "indices": lambda x: x.gather(2, x.argmax(2, keepdim=True)) + x[:, [3, 0, 0, 1], :1],
    "lengths": lambda x: x / len(x[0]) / x.shape[0] + x * x.shape[0] ** 0.5 + 1 / x.shape[0],
    "constants": lambda x: x * torch.tensor([1.0, 2, 3, 4, 5, 6]) + torch.eye(4, 6) + x.new_ones(6),
    "losses": lambda x: (
        fn.cross_entropy(x, x.sigmoid())
        + fn.huber_loss(x, x * x)
        + fn.binary_cross_entropy_with_logits(x, x.detach().sigmoid())
    ),
    "in place": in_place,
    "repeats": repeats,
}


@pytest.mark.parametrize("name", FORMULAS)
def test_the_values_and_gradients_match_torch(name):
    assert set(compile_graphs(Formula(FORMULAS[name]))) == {"train", "predict", "release"}
