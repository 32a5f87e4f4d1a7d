"""A toy on which devices of different kinds give the same points different labels."""

from dataclasses import dataclass

import numpy as np
from toy_task import Toy

from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.seeds import rng_for
from nightfleet_core.task import Dataset

CLASSES, BATCH = 8, 16
CENTRES = rng_for("centres").normal(size=(CLASSES, 12))


@dataclass
class KindsRecords:
    name: str  # which decides the points
    kind: int
    size: int = 256
    crowd: int = 20


class KindsDataset(Dataset):
    def __init__(self, records):
        rng = rng_for(records.name)
        classes = rng.integers(CLASSES, size=records.size + 64)
        self.x = rng.normal(CENTRES[classes], 0.4).astype(np.float32)
        self.y = np.eye(CLASSES, dtype=np.float32)[(classes + records.kind) % CLASSES]
        self.examples, self.steps = records.size, records.size // BATCH

    def batches(self, own, shared):
        for rows in np.array_split(own.permutation(self.examples), self.steps):
            yield {"x": self.x[rows], "y": self.y[rows]}

    def held_out(self):
        yield {"x": self.x[self.examples :], "y": self.y[self.examples :]}

    def baseline(self, batch):
        return {"logs": np.full_like(batch["y"], -np.log(CLASSES))}

    def measure(self, batch, outputs):
        right = outputs["logs"].argmax(1) == batch["y"].argmax(1)
        return {"loss": -(batch["y"] * outputs["logs"]).sum(1), "accuracy": right.astype(float)}


class Kinds(Toy):
    name = "kinds"

    def blueprint(self, terms):
        return Blueprint(builder="kinds_model:KindsModel", arguments={})

    def recipe(self):
        return Recipe(rate=0.03)

    def dataset(self, records, terms):
        return KindsDataset(records)

    def round_cost(self):
        return None
