"""A task for each network of benchmarks/networks.py: to learn one fixed output from noise."""

import numpy as np
from toy_task import Toy

from nightfleet_core.methods.optimiser import Recipe
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.seeds import rng_for
from nightfleet_core.task import Dataset, TaskSettings


class NetworkSettings(TaskSettings):
    network: str = ""
    shape: tuple[int, ...] = ()
    outputs: tuple[int, ...] = (10,)
    ids: int | None = None


def build(network, shape, ids):
    from networks import CASES

    from export.wrapped import Checked

    return Checked(CASES[network].build(), tuple(shape), ids)


class NoiseDataset(Dataset):
    examples, steps = 100, 3

    def __init__(self, records, settings):
        self.name, self.settings = records.name, settings

    def batch(self, rng):
        shape, ids = (8, *self.settings.shape), self.settings.ids
        drawn = rng.integers(1, ids, shape) if ids else rng.standard_normal(shape, np.float32)
        return {"input": drawn, "target": np.full((8, *self.settings.outputs), 0.9, np.float32)}

    def batches(self, own, shared):
        return (self.batch(own) for _ in range(self.steps))

    def held_out(self):
        yield self.batch(rng_for(self.name))

    def baseline(self, batch):
        return {"output": batch["target"] + 10}

    def measure(self, batch, outputs):
        return {"loss": ((outputs["output"] - batch["target"]) ** 2).reshape(8, -1).mean(1)}


class Networks(Toy):
    name = "networks"
    settings_type = NetworkSettings

    def blueprint(self, terms):
        arguments = self.settings.model_dump(mode="json", include={"network", "shape", "ids"})
        return Blueprint(builder="networks_task:build", arguments=arguments)

    def recipe(self):
        return Recipe(rate=0.002)

    def dataset(self, records, terms):
        return NoiseDataset(records, self.settings)
