"""Ordinary modules. To compile is to match torch, in training and in `eval()`."""

import math

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as fn

from export.compiler import compile_graphs
from export.wrapped import Checked


class Around(nn.Module):
    """A function of some layers and an input."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def all_results(x, layer):
    outputs, states = layer(x)
    ends = torch.cat(states if isinstance(states, tuple) else [states])
    return torch.cat([outputs.flatten(1), ends.transpose(0, 1).flatten(1)], 1)


def recurrent(kind, **options):
    return Around(all_results, kind(4, 3, batch_first=True, **options))


def attended(ids, words, encoder):
    later = nn.Transformer.generate_square_subsequent_mask(ids.size(1))
    padding = torch.zeros(ids.shape).masked_fill(ids == 0, -math.inf)
    return encoder(words(ids), mask=later, src_key_padding_mask=padding)


def decoded(x, start, decoder):
    return decoder(start(x), x, tgt_mask=torch.ones(5, 5).triu(1).bool())


def own_attention(x, mix):
    q, k, v = mix(x).view(len(x), 5, 3, 2, 2).permute(2, 0, 3, 1, 4)
    return fn.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=0.1 * mix.training)


def last_word(ids, words, gru):
    lengths = (ids != 0).sum(1).clamp(min=1)
    return gru(words(ids))[0][torch.arange(ids.size(0)), lengths - 1]


def sampled(x, spread):
    mean, log = spread(x).chunk(2, -1)
    kept = x.new_empty(x.shape[0], 1, 1).bernoulli_(0.8).div_(0.8)
    drawn = mean + torch.randn_like(log) * log.exp() + torch.rand(x.shape[0], 1, 1)
    return drawn * kept if spread.training else mean


def from_distribution(x, spread):
    mean, log = spread(x).chunk(2, -1)
    return torch.distributions.Normal(mean, log.exp()).rsample()


def encoder(**options):
    layer = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)


OF_NUMBERS = {
    "stacked two-way LSTM": lambda: recurrent(
        nn.LSTM, num_layers=2, bidirectional=True, dropout=0.3
    ),
    "two-way GRU": lambda: recurrent(nn.GRU, bidirectional=True),
    "plain recurrence": lambda: recurrent(nn.RNN, bias=False),
    "plain recurrence with relu": lambda: recurrent(nn.RNN, nonlinearity="relu"),
    "own attention": lambda: Around(own_attention, nn.Linear(4, 12)),
    "sampling": lambda: Around(sampled, nn.Linear(4, 6)),
    "a distribution": lambda: Around(from_distribution, nn.Linear(4, 2)),
    "a bare squeeze": lambda: Around(lambda x, a: a(x[:, 0]).squeeze(), nn.Linear(4, 1)),
    "a bare squeeze that torch fails on for one example": lambda: Around(
        lambda x, a: a(x).squeeze().softmax(1), nn.Linear(4, 1)
    ),
    "dropouts": lambda: nn.Sequential(
        nn.Linear(4, 4), nn.Dropout1d(), nn.AlphaDropout(0.2), nn.PReLU(5), nn.GLU()
    ),
    "batch norm": lambda: nn.Sequential(
        nn.Linear(4, 4), nn.SiLU(inplace=True), nn.BatchNorm1d(5), nn.Flatten(), nn.BatchNorm1d(20)
    ),
    "decoder": pytest.param(
        lambda: Around(
            decoded, nn.Linear(4, 4), nn.TransformerDecoderLayer(4, 2, 6, batch_first=True)
        ),
        marks=pytest.mark.slow,
    ),
}
OF_IDS = {
    "masked encoder": lambda: Around(attended, nn.Embedding(7, 4, 0), encoder(activation="gelu")),
    "last word": lambda: Around(
        last_word, nn.Embedding(7, 4, sparse=True), nn.GRU(4, 3, batch_first=True)
    ),
    "bags": lambda: Around(
        lambda ids, mean, most: mean(ids) + most(ids) + fn.one_hot(ids[:, 0] % 3, 3),
        nn.EmbeddingBag(7, 3, padding_idx=0),
        nn.EmbeddingBag(7, 3, mode="max"),
    ),
}


@pytest.mark.parametrize("build", OF_NUMBERS.values(), ids=OF_NUMBERS)
def test_a_module_of_numbers_matches_torch(build):
    assert compile_graphs(Checked(build(), (5, 4)))


@pytest.mark.parametrize("build", OF_IDS.values(), ids=OF_IDS)
def test_a_module_of_whole_numbers_matches_torch(build):
    assert compile_graphs(Checked(build(), (5,), ids=7))


def test_a_long_recurrence_makes_graphs_no_larger_than_a_short_one():
    short, long = (compile_graphs(Checked(recurrent(nn.LSTM), (steps, 4))) for steps in (3, 200))

    def kinds(graph):
        return [node.op_type for node in onnx.load_from_string(graph).graph.node]

    assert kinds(long["train"]) == kinds(short["train"])
    assert kinds(long["release"]).count("LSTM") == 1
