from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pytest

from export.cache import compiled
from nightfleet.experiment import Experiment
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.runtime import OnnxEngine
from nightfleet_core.seeds import rng_for
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.terms import Terms
from nightfleet_core.workdays import look_up_calendar
from tests.traffic.builders import owner, scaled

RATIOS = (0.0, 0.25, 0.5, 0.75)


@dataclass
class Bench:
    """One device of a task's synthetic records, and its model with every weight made random."""

    task: Any
    offer: Any
    dataset: Any
    model: Any
    engine: Any
    weights: dict
    private: dict
    batch: dict


@pytest.fixture(scope="session")
def experiment_of(tmp_path_factory):
    @cache
    def experiment_of(task):
        devices, rounds = {"travel": (None, 1), "traffic": (4, 2), "vision": (4, 2)}[task]
        dealing = {"split": "iid"} if task == "vision" else None
        experiment = Experiment(
            task, None, {}, rounds=rounds, seed=0, devices=devices, ratios=RATIOS, dealing=dealing
        )
        folder = tmp_path_factory.mktemp(task)
        if task == "traffic":
            # The demo's metro can be forecast only with peers. These swells show at every station.
            swelling = scaled(owner("abcdefgh"), lambda times: 1 + 0.4 * np.sin(times / 20_000))
            experiment.read(experiment.study.write(swelling, folder)[0], ReadOptions())
        else:
            experiment.synthesise(folder)
        return experiment

    return experiment_of


@pytest.fixture(scope="session", params=["travel", "traffic", "vision"])
def bench(request, experiment_of):
    experiment = experiment_of(request.param)
    task, study = experiment.task, experiment.study
    first, *_ = study.partition(experiment.records, experiment.devices).values()
    records = study.before(first, experiment.test_from)
    offer = task.offer(records)
    calendar = look_up_calendar(None, offer.first, offer.last)
    terms = Terms(seed=0, calendar=calendar, details=task.agree({"one": offer}).details)
    model, dataset = compiled(task.blueprint(terms), 0), task.dataset(records, terms)
    rng = rng_for("bench")
    weights = {
        name: (weight + rng.normal(0, 0.05, weight.shape)).astype(np.float32)
        for name, weight in model.weights.items()
    }
    private = PrivateState().for_rows(dataset.rows, model.layout.private, 0).weights
    batch = next(dataset.batches(rng, rng))
    return Bench(task, offer, dataset, model, OnnxEngine(model.graphs), weights, private, batch)
