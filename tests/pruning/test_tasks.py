"""Pruning, on each task's own model and graphs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from export.building.declared import build, shared_weights
from nightfleet_core.footprint import footprint_of
from nightfleet_core.methods.mean import average
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import GRADIENT
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.pruning import kept_units, mask_by_magnitude, prune, restore
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.weights import named
from nightfleet_core.plugins import make_task
from nightfleet_core.terms import Terms
from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.traffic.training.usage import count_weights


def pruned(bench, ratio):
    mask = mask_by_magnitude(bench.weights, bench.model.layout, ratio)
    return prune(bench.weights, bench.model.layout, mask), mask


def count(arrays):
    return sum(array.size for array in arrays.values())


def test_training_the_upload_and_the_served_file_all_shrink(bench):
    def sizes(ratio):
        kept, mask = pruned(bench, ratio)
        gradients = named(GRADIENT, bench.engine.run("train", kept | bench.private, bench.batch))
        file = assemble(bench.model.graphs["release"], kept | bench.private, {})
        trained = count({name: gradients[name] for name in kept})
        return np.array([trained, len(Update(kept, mask).pack()), len(file)])

    whole, half, least = map(sizes, (0, 0.5, 0.9))

    assert (half < [0.5, 0.5, 0.6] * whole).all()
    assert (least < 0.7 * half).all()
    if bench.task.name == "vision":
        assert half[1] <= whole[1] / 3


@pytest.mark.parametrize("ratio", [0.5, 0.75])
def test_a_pruned_model_is_the_whole_one_with_those_units_silenced(bench, ratio):
    kept, mask = pruned(bench, ratio)
    silenced = {name: weight.copy() for name, weight in bench.weights.items()}
    for name, layer in bench.model.layout.layers.items():
        # A silenced unit repeats a kept one, so that a normalised layer keeps its mean and spread.
        twins = np.resize(np.flatnonzero(mask[name]), (~mask[name]).sum())
        for weight, axis in layer.incoming.items():
            units = np.moveaxis(silenced[weight], axis, 0)
            units[~mask[name]] = units[twins]
        for weight, axis in layer.outgoing.items():
            np.moveaxis(silenced[weight], axis, 0)[~mask[name]] = 0

    served = Session(assemble(bench.model.graphs["release"], kept | bench.private, {}))
    outputs = served.run(bench.batch)

    expected = bench.engine.run("predict", silenced | bench.private, bench.batch)
    whole = bench.engine.run("predict", bench.weights | bench.private, bench.batch)
    for name, output in outputs.items():
        assert_allclose(output, expected[name], rtol=2e-3, atol=1e-4 * np.abs(output).max())
    assert any(not np.allclose(outputs[name], whole[name], rtol=0.01) for name in outputs)


def test_each_weight_is_averaged_over_the_devices_that_kept_it(bench):
    layout, rng = bench.model.layout, np.random.default_rng(0)
    before = {name: np.full_like(weight, 7) for name, weight in bench.weights.items()}
    shares, held = [], []
    for value, examples in ((1, 1), (5, 3)):
        mask = {
            name: rng.permutation(layer.units) < kept_units(layer.units, 0.5)
            for name, layer in layout.layers.items()
        }
        kept = {name: 0 * part + value for name, part in prune(before, layout, mask).items()}
        shares.append((Update(kept, mask), examples))
        held.append(restore(kept, before, layout, mask))

    seen = set()
    for name, mean in average(before, layout, shares).items():
        one, other = held[0][name] == 1, held[1][name] == 5
        assert (mean == np.select([one & other, one, other], [4, 1, 5], 7)).all()
        seen |= set(mean.flat)
    assert seen == {1, 4, 5, 7}


@pytest.mark.parametrize("ratio", [0, 0.35, 0.9])
def test_a_footprint_counts_the_weights_and_steps_that_a_device_really_has(bench, ratio):
    footprint = footprint_of(
        bench.model.costs, bench.task.usage(bench.offer.examples, bench.offer.details), ratio
    )

    assert footprint.weights == count(pruned(bench, ratio)[0])
    assert footprint.steps == pytest.approx(bench.dataset.steps, rel=0.1)


OTHER_SETTINGS = {
    "travel": {"plain": True, "slot_edges": "0,9,15"},
    "traffic": {"last_hour_only": True, "steps_in": 6, "steps_out": 2},
    "vision": {},
}


def test_size_widens_every_layer_whatever_the_other_settings(bench):
    task, offer = bench.task, bench.offer
    task = make_task(task.name, OTHER_SETTINGS[task.name] | {"size": 1.5})
    calendar = look_up_calendar(None, offer.first, offer.last)
    terms = Terms(seed=0, calendar=calendar, details=task.agree({"one": offer}).details)

    model = build(task.blueprint(terms), seed=0)

    usual = bench.model.layout.layers
    assert all(model.layers[name].units == 1.5 * usual[name].units for name in usual)
    if task.name == "traffic":
        channels = len(offer.details["channels"])
        counted = count_weights(task.settings, channels, task.settings.hidden)
        assert counted == count(shared_weights(model))


@pytest.mark.parametrize(
    ("task", "method"),
    [("travel", "fedavg"), ("traffic", "fedavg"), ("traffic", "fedstgd"), ("vision", "fedavg")],
)
def test_a_night_of_mixed_ratios_ends_in_a_release_of_each_size(experiment_of, task, method):
    run = experiment_of(task).simulate(method)

    assert run.night.state == "released"
    sizes = {run.night.ratios[name]: len(its.file()) for name, its in run.trained.served.items()}
    assert sizes[0] > sizes[0.25] > sizes[0.5] > sizes[0.75]
    kept = {name: count(its.weights) for name, its in run.trained.served.items()}
    shares = {name: 1 - its / max(kept.values()) for name, its in kept.items()}
    assert run.night.pruned == pytest.approx({k: v for k, v in shares.items() if v}, abs=1e-3)
    assert not run.night.remark and not run.night.offers
