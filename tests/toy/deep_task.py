"""The toy task, with a model that has frozen weights, running statistics, dropout and ids."""

import numpy as np
from toy_task import STEPS, Toy, ToyDataset

from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint

SCALES = np.array([1e-3, 1, 300], np.float32)


class DeepDataset(ToyDataset):
    def __init__(self, records):
        super().__init__(records)
        self.rows, self.y = (), self.y[:, 0]
        self.x = (self.x[:, 0] + len(records.name) % 2) * SCALES

    def batch(self, rows):
        return {"x": self.x[rows], "word": rows % 5, "y": self.y[rows]}

    def batches(self, own, shared):
        return [self.batch(np.arange(96))] * STEPS

    def measure(self, batch, outputs):
        return {"loss": (outputs["guess"] - batch["y"]) ** 2}


class Deep(Toy):
    name = "deep"

    def blueprint(self, terms):
        return Blueprint(builder="deep_model:DeepModel", arguments={})

    def recipe(self):
        return Recipe(rate=0.1, weight_decay=0.1)

    def dataset(self, records, terms):
        return DeepDataset(records)
