"""What the compiler counts of a graph, against torch's own count and against arithmetic."""

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from export.compiler import compile_model
from export.wrapped import Checked
from firmware_profiles.fitting import fit_step
from nightfleet.simulation.fleet import AMPLE
from nightfleet_core.footprint import Sized, Usage, footprint_of
from nightfleet_core.models.graphs import Port


def network(units):
    convolutions = nn.Conv1d(2, units, 3, stride=2), nn.ReLU(), nn.ConvTranspose1d(units, units, 2)
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(units * 101, 3))


@pytest.fixture(scope="module")
def compiled():
    return compile_model(Checked(network(40), (2, 201)))


@pytest.mark.parametrize(("ratio", "units", "batch"), [(0, 40, 1), (0.75, 10, 7)])
def test_weights_and_products_follow_the_ratio_and_the_batch(compiled, ratio, units, batch):
    sized, narrow = Sized(compiled.costs, ratio), network(units)
    with FlopCounterMode(display=False) as counter:
        narrow(torch.ones(batch, 2, 201)).sum().backward()

    assert sized.weights == sum(each.numel() for each in narrow.parameters())
    assert sized.count(compiled.costs.graphs["train"].products, batch) == counter.get_total_flops()


def test_a_steps_peak_holds_what_the_way_back_needs_and_an_answers_does_not(compiled):
    sized, layer = Sized(compiled.costs, 0), 1000 * 40 * 100
    step, answer = (
        max(sized.count(peak, 1000) for peak in compiled.costs.graphs[graph].peaks) / layer
        for graph in ("train", "predict")
    )
    assert 2 <= answer < step < 6


def test_a_step_gets_the_smallest_ratio_that_fits_the_memory(compiled):
    whole = fit_step(compiled, 1000, AMPLE)
    tight = fit_step(compiled, 1000, AMPLE.with_(memory_mb=int(whole.memory_mb) - 60))
    slow = fit_step(compiled, 1000, AMPLE.with_(gflops=AMPLE.gflops / 4, memory_mb=100))

    assert (whole.ratio, whole.limit) == (0, None)
    assert 0.1 < tight.ratio < 0.6 and tight.limit == "memory"
    assert slow.ratio is None and slow.step_ms == pytest.approx(4 * whole.step_ms)


class OnFeatures(Checked):
    features = {"found": Port(shape=("batch", 400), meaning="")}

    def extract(self, inputs):
        return {"found": self.network[0](inputs["input"])}

    def forward(self, inputs):
        return {"output": self.network[1](inputs["found"])}


def test_a_frozen_part_costs_once_for_each_example_but_in_no_step():
    backbone = nn.Linear(4000, 400).requires_grad_(False)
    costs = compile_model(OnFeatures(nn.Sequential(backbone, nn.Linear(400, 2)), (4000,))).costs

    found, frozen = footprint_of(costs, Usage("", 100, steps=1, batch_work=0), 0), 4000 * 400

    assert found.weights == 802 and found.step_bytes > 4 * frozen
    assert found.feature_work > 100 * 2 * frozen
    assert found.step_work < 32 * 2 * frozen / 10
