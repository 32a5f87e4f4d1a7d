"""A task that trains in milliseconds, installed through an entry point as a user's would be."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.seeds import rng_for
from nightfleet_core.task import Dataset, RoundCost, Task, TaskSettings
from nightfleet_core.terms import Offer

STEPS = 4


@dataclass
class ToyRecords:
    name: str
    size: int = 100
    crowd: int = 20
    mislabelled: bool = False  # turns the training truth round, so that training does harm
    fault: Exception | None = None


class ToyDataset(Dataset):
    steps = STEPS

    def __init__(self, records):
        self.records = records
        self.examples = records.size
        self.rows = [f"{records.name}-a", f"{records.name}-b"]
        self.x = rng_for(records.name).normal(size=(128, 2, 3)).astype(np.float32)
        self.y = self.x @ np.array([1, -2, 0.5], np.float32) + 0.3

    def batch(self, rows, factor=1):
        peers = np.zeros((len(rows), 2), np.float32)
        return {"x": self.x[rows], "y": factor * self.y[rows], "peers": peers}

    def batches(self, own, shared):
        if self.records.fault is not None:
            raise self.records.fault
        factor = -1 if self.records.mislabelled else 1
        return (self.batch(shared.integers(96, size=16), factor) for _ in range(STEPS))

    def held_out(self):
        yield self.batch(np.arange(96, 128))

    def baseline(self, batch):
        return {"guess": np.zeros_like(batch["y"])}

    def measure(self, batch, outputs):
        return {"loss": ((outputs["guess"] - batch["y"]) ** 2).mean(1)}


class Toy(Task):
    name = "toy"
    version = 1
    default_method = "fedavg"
    default_rounds = 3
    settings_type = TaskSettings

    inspect = ingest = holdings = load = predict = device_report = None

    def offer(self, records):
        if not records.size:
            raise Refusal("It has no records.")
        return Offer(first=date(2024, 1, 1), last=date(2024, 3, 1))

    def crowd(self, records):
        return records.crowd

    def blueprint(self, terms):
        return Blueprint(builder="toy_model:ToyModel", arguments={})

    def recipe(self):
        return Recipe(rate=0.15, keeps_moments=True)

    def dataset(self, records, terms):
        return ToyDataset(records)

    def round_cost(self):
        return RoundCost(steps=STEPS, summary_bytes=9000, weight_bytes=70_000)
