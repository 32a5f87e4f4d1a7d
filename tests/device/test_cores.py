"""Which graphs take more than one thread, how many they get, and what that may not change."""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn

from edge_agent.training import workplace
from edge_agent.training.stepping import Graphs
from export.compiler import compile_model
from export.wrapped import Checked
from firmware_profiles.fitting import fit_step
from firmware_profiles.probe import usable_cores
from nightfleet.simulation.fleet import AMPLE
from nightfleet_core.footprint import is_large
from nightfleet_core.models import runtime
from nightfleet_core.protocol.messages import Kit
from tests.records.homes import new_home


class Block(nn.Module):
    """Its inner width can be pruned and its outer one cannot, as after a frozen first part."""

    def __init__(self, width):
        super().__init__()
        self.inner = nn.Sequential(
            *(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU()),
            *(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width)),
        )
        self.last = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        return self.last((self.inner(x) + x).relu()).mean((2, 3))


@pytest.fixture(scope="module")
def large():
    """To compile is to match torch, gradients too, whole and pruned."""
    return compile_model(Checked(Block(40), (40, 24, 24)))


@pytest.fixture
def threads(monkeypatch):
    """Of each graph that is opened."""
    found, real = [], runtime._open
    monkeypatch.setattr(runtime, "_open", lambda model, n: found.append(n) or real(model, n))
    return found


def kit_in(home, model, large):
    graphs = {name: home.blobs().put(graph) for name, graph in model.graphs.items()}
    return Kit(plan=home.blobs().put(b"{}"), graphs=graphs, large=large)


def step(engine, model):
    rng = np.random.default_rng(0)
    batch = {"input": rng.normal(size=(8, 40, 24, 24)), "target": rng.normal(size=(8, 2))}
    return engine.run("train", model.weights, batch)


def test_only_much_work_in_few_calls_counts_as_large(large):
    costs, train = large.costs, large.costs.graphs["train"]
    assert is_large(costs, "train")
    for other in (train.with_(products="1000000*batch"), train.with_(calls=10_000)):
        assert not is_large(costs.with_(graphs={"train": other}), "train")


def test_a_profiles_cores_shorten_only_a_large_step_and_by_less_than_their_number(large):
    def gain(model):
        one, four = (fit_step(model, 32, AMPLE.with_(cores=n)) for n in (1, 4))
        assert one.answer_ms == four.answer_ms
        return one.step_ms / four.step_ms

    chatty = large.costs.graphs | {"train": large.costs.graphs["train"].with_(calls=10_000)}
    assert 2 < gain(large) < 3
    assert gain(replace(large, costs=large.costs.with_(graphs=chatty))) == 1


@pytest.mark.parametrize(("quota", "cores"), [(None, 4), (2.5, 2), (0.3, 1), (16, 4)])
def test_cores_end_at_the_affinity_and_at_a_containers_quota(monkeypatch, quota, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: {0, 1, 2, 3}, raising=False)
    assert usable_cores(quota) == cores


def test_a_large_graph_takes_the_cores_that_it_may_and_gives_the_same(
    large, threads, tmp_path, monkeypatch
):
    home, found = new_home(tmp_path / "home"), []
    allowed = home.identity.profile.cores
    for usable, names in ((64, ("train",)), (1, ("train",)), (64, ())):
        monkeypatch.setattr(workplace, "usable_cores", lambda quota, usable=usable: usable)
        engine = workplace.workplace_of(home).open_engine(kit_in(home, large, names))
        found.append(step(engine, large))

    assert threads == [allowed, 1, 1] and allowed > 1
    for name, on_one in found[1].items():
        np.testing.assert_allclose(found[0][name], on_one, atol=1e-5)


@pytest.mark.parametrize(("names", "openings"), [(("train",), 2), ((), 1)])
def test_only_a_large_model_is_closed_between_phases(large, threads, tmp_path, names, openings):
    home = new_home(tmp_path / "home")
    graphs = Graphs(kit_in(home, large, names), workplace.workplace_of(home).open_engine)
    for _ in range(2):
        step(graphs, large)
        graphs.rest()
    assert len(threads) == openings
