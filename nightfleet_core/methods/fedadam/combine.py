"""The coordinator's half of FedAdam. It needs only the mean, so a secure sum is enough."""

import numpy as np

from nightfleet_core.methods.combiner import Combiner, Lineup, Replies
from nightfleet_core.methods.fedadam.train import FedAdamSettings
from nightfleet_core.models.statistics import without_statistics
from nightfleet_core.values import Array, Arrays


class AdamOnTheMean(Combiner):
    """Algorithm 2 of the paper. Its moments are the lineup's memory, so they outlast a restart."""

    settings: FedAdamSettings
    needs_only_mean = True

    def combine(self, previous: Lineup, replies: Replies) -> Lineup:
        start = self.start_of_round(previous.shared or self.untrained)
        weights = dict(self.mean_of(previous.shared, replies))
        if all(np.array_equal(weights[name], start[name]) for name in start):  # no sum came out
            return Lineup(shared=self.save(start), memory=previous.memory)
        moments = self.load(previous.memory) if previous.memory else {}
        for name, before in without_statistics(start).items():
            weights[name] = before + self._step(name, np.asarray(weights[name] - before), moments)
        return Lineup(shared=self.save(weights), memory=self.save(moments))

    def _step(self, name: str, change: Array, moments: Arrays) -> Array:
        """What the round did not move stays, and so do its moments.

        It may be pruned everywhere, or kept by too few devices for a sum. Those go on from their
        own values only for as long as the shared one stands still.
        """
        settings, has_moved = self.settings, change != 0
        mean = moments.setdefault(f"mean/{name}", np.zeros_like(change))
        square = moments.setdefault(f"square/{name}", np.full_like(change, settings.tau**2))
        mean += has_moved * ((1 - settings.beta1) * (change - mean))
        square += has_moved * ((1 - settings.beta2) * (change * change - square))
        return np.asarray(has_moved * (settings.server_rate * mean / (square**0.5 + settings.tau)))
