"""Fleets whose devices are of several kinds."""

from itertools import cycle

import numpy as np

from coordinator.jobs.jobs import make_job
from nightfleet.simulation.fleet import AMPLE, SimulatedFleet
from nightfleet.simulation.train import simulated_protection
from nightfleet_core.methods.groups import clustering_accuracy

RATIOS = (0.0, 0.25, 0.5, 0.75, 0.25, 0.5, 0.75)  # seven, so that they do not follow the kinds


class Fleet(SimulatedFleet):
    """Devices are named by number. `lineups` has the one that each round left."""

    def __init__(self, kinds, ratios=RATIOS, sizes=(256,)):
        from kinds_task import KindsRecords

        records = {
            name(number): KindsRecords(name(number), kind, size)
            for number, (kind, size) in enumerate(zip(kinds, cycle(sizes)))
        }
        profiles = {
            device: AMPLE.model_copy(update={"least_ratio": ratio})
            for device, ratio in zip(records, cycle(ratios))
        }
        self.lineups = []
        super().__init__(records, profiles=profiles, on_night=self._note)

    def _note(self, night):
        if night.state in ("training", "scoring") and night.round > 1:
            self.lineups.append(night.lineup)

    def night(self, method="mscfl", rounds=3, aggregation="secure", **settings):
        self.run_until(lambda: False, seconds=5)  # for agents that have just started
        protection = simulated_protection(method, aggregation)
        return self.run_night(
            make_job("kinds", "kinds", method, {}, rounds, settings, **protection)
        )

    def renew(self, number, kind=None):
        """Give the device other points: of another kind, or of the one it was."""
        old = self.records[name(number)]
        kind = old.kind if kind is None else kind
        self.replace_records(name(number), type(old)(old.name + "+", kind, old.size))

    def placed_right(self, lineup):
        kinds = [self.records[device].kind for device in lineup.groups]
        return clustering_accuracy(kinds, list(lineup.groups.values()))


def name(number):
    return f"device-{number:02}"


def accuracy(night):
    return night.by_round[max(night.by_round)]["accuracy"]


def write_stripes(path, seed):
    """Synthetic images, in each of which the class is the row that is bright."""
    rng = np.random.default_rng(seed)
    labels = np.arange(1000) % 8
    images = rng.integers(100, size=(1000, 8, 8), dtype=np.uint8)
    images[np.arange(1000), labels] += 150
    np.savez(
        path, x_train=images[:800], y_train=labels[:800], x_test=images[800:], y_test=labels[800:]
    )
    return path
