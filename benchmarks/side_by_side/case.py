"""One model and its data, which every contender gets."""

from functools import cached_property
from pathlib import Path

import numpy as np

from export.cache import compiled
from nightfleet.experiment import Experiment
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.served import Served
from nightfleet_core.protocol.messages import Plan
from nightfleet_core.seeds import rng_for
from nightfleet_core.study import TrainedFleet
from nightfleet_core.task import Dataset
from nightfleet_core.values import Arrays, Json


class Case:
    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.task, study = experiment, experiment.task, experiment.study
        self._whole = study.partition(experiment.records, experiment.devices)
        self.by_device = {
            name: study.before(own, experiment.test_from) for name, own in self._whole.items()
        }

    @cached_property
    def largest(self) -> int:
        sizes = [sum(len(each.events) for each in own.values()) for own in self.by_device.values()]
        return int(np.argmax(sizes))

    @cached_property
    def _settled(self) -> tuple:
        """The terms and the blueprint, from a night's own survey."""
        fleet = SimulatedFleet(self.by_device)
        number = fleet.start_night(self.experiment.job)
        fleet.run_until(lambda: fleet.store.night(number).kit is not None)
        night = fleet.store.night(number)
        return Plan.model_validate_json(fleet.blobs.get(night.kit.plan)).terms, night.blueprint

    @property
    def blueprint(self):
        return self._settled[1]

    @cached_property
    def model(self):
        return compiled(self.blueprint, self.experiment.job.seed)

    def datasets(self) -> list[Dataset]:
        return [self.task.dataset(records, self._settled[0]) for records in self.by_device.values()]

    def files_of(self, name: str, folder: Path) -> list[Path]:
        return self.experiment.study.write(self.by_device[name], folder)

    def write_for_flower(self, folder: Path) -> Json:
        """Each device's training examples, as half floats. Returns how to train on them."""
        datasets = self.datasets()
        for number, dataset in enumerate(datasets):
            (folder / str(number)).mkdir(exist_ok=True)
            batches = list(dataset.batches(rng_for(0), rng_for(0)))
            for name in batches[0]:
                joined = np.concatenate([batch[name] for batch in batches], dtype=np.float16)
                np.save(folder / str(number) / f"{name}.npy", joined)
        recipe = self.task.recipe()
        return {
            "arguments": self.blueprint.arguments,
            "rate": recipe.rate,
            "decay": recipe.weight_decay,
            "steps": [dataset.steps for dataset in datasets],
        }

    def accuracy(self, weights: Arrays) -> float:
        """Of the first trip's slot in the test period, in percent."""
        model = self.model
        served = Served(
            1, model.graphs["release"], model.layout, weights, PrivateState(), self._settled[0], {}
        )
        trained = TrainedFleet("fedavg", False, self._whole, dict.fromkeys(self._whole, served), {})
        hits = []
        for day in self.experiment.study.backtest(trained, self.experiment.test_from).days:
            went = (slots := day.happened("slot")) >= 0
            hits.append(day.model.slot[went] == slots[went])
        return 100 * float(np.concatenate(hits).mean())
