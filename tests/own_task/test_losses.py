"""A table's choice of loss: what it trains by is torch's, and is what the gate measures."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from export.compiler import compile_graphs
from nightfleet import Refusal
from nightfleet_core.plugins import _checked
from nightfleet_tasks.arrays.records import Examples
from nightfleet_tasks.table.model import TableModel
from nightfleet_tasks.table.task import TableSettings
from nightfleet_tasks.table.training import Scaling, TableDataset
from tests.own_task.tables import Faults, Pumps


def focal(scores, truth):
    plain = functional.cross_entropy(scores, truth, reduction="none")
    return ((1 - (-plain).exp()) ** 0.5 * plain).mean()


@pytest.mark.parametrize(
    ("classes", "chosen", "reference"),
    [
        (0, {}, nn.MSELoss()),
        (0, {"loss": "mae"}, nn.L1Loss()),
        (0, {"loss": "huber", "huber_delta": 0.5}, nn.HuberLoss(delta=0.5)),
        (3, {"label_smoothing": 0.2}, nn.CrossEntropyLoss(label_smoothing=0.2)),
        (3, {"loss": "focal", "focal_gamma": 0.5}, focal),
    ],
)
def test_training_and_the_gate_use_the_chosen_loss(classes, chosen, reference):
    rng, settings = np.random.default_rng(0), TableSettings(**chosen)
    targets = rng.integers(3, size=40) if classes else rng.normal(size=40)
    rows = Examples(np.arange(40), np.full(40, "a"), rng.normal(size=(40, 2)), targets)
    dataset = TableDataset(rows, Scaling.of(rows), classes, settings)
    model = TableModel("torch.nn:Linear", "", 2, classes, **settings.loss_arguments())
    batch = next(dataset.batches(rng, rng))
    tensors = {name: torch.tensor(array) for name, array in batch.items()}

    with torch.no_grad():
        outputs = model(tensors)
        wanted = float(reference(model.network(tensors["features"]), tensors["target"]))
        assert float(model.loss(outputs, tensors)) == pytest.approx(wanted, rel=1e-5)
    measured = dataset.measure(batch, {"prediction": outputs["prediction"].numpy()})["loss"]
    assert measured.mean() == pytest.approx(wanted, rel=1e-4)
    if chosen.get("loss") in ("huber", "focal"):
        compile_graphs(model)  # which holds the graph's gradients against torch's


@pytest.mark.parametrize(
    ("task", "chosen", "cause"),
    [
        (Pumps, {"loss": "focal"}, "one of: mse, mae, huber"),
        (Pumps, {"label_smoothing": 0.1}, "leave out label_smoothing"),
        (Pumps, {"huber_delta": 2}, "without loss=huber"),
        (Faults, {"loss": "mae"}, "one of: cross-entropy, focal"),
    ],
)
def test_a_loss_that_does_not_suit_is_refused(task, chosen, cause):
    with pytest.raises(Refusal, match=cause):
        task(_checked(TableSettings, chosen, "it"))


def test_an_agent_hears_of_the_loss_only_once_it_is_chosen():
    assert TableSettings().for_brief().keys() == TableSettings(loss="mae").for_brief().keys() - {
        "loss"
    }
