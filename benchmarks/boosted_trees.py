"""LightGBM on each owner's own readings, as a rival in traffic_accuracy.py.

It gets what our model gets: the same believed readings, usual days and links, and the held-out days
to stop by. It starts from the usual day or from the last value, whichever is better on those.
"""

from dataclasses import replace

import lightgbm
import numpy as np

from nightfleet_core.values import Array
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.evaluation.backtest import TrafficBacktest
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.series import or_zero
from nightfleet_tasks.traffic.training.tracks import Track, side_by_side
from nightfleet_tasks.traffic.training.usual import usual_counts, workdays
from nightfleet_tasks.traffic.training.windows import by_station

BACK, LEADERS, MOST_TREES = 12, 5, 400
SETTINGS = {"objective": "l1", "num_leaves": 63, "learning_rate": 0.1, "verbose": -1}


class Owner:
    """Arrays are (windows, stations, steps, channels)."""

    def __init__(self, track: Track, calendar: Calendar) -> None:
        self.flows, self.terms, self.calendar = track.flows, track.terms, calendar
        steps = self.terms.open_steps(self.terms.training_days)
        self.training = steps[: -self.terms.steps_out]
        self.held_out = self.terms.open_steps(self.terms.held_out_days)[: -self.terms.steps_out]
        usual = usual_counts(self.flows, self.terms, calendar, steps).counts
        self.leaders = self._leaders(or_zero(self.flows.at(steps) - usual).sum(axis=2))

    def _leaders(self, deviations: Array) -> Array:
        """For each station, those whose deviations best foretell its own; linked ones first."""
        scaled = deviations / (deviations.std(axis=0) + 1e-6)
        lead = scaled[1:].T @ scaled[:-1] / len(scaled)
        lead[*self.flows.links.T] += 1
        np.fill_diagonal(lead, -np.inf)
        return np.argsort(-lead)[:, :LEADERS]

    def table(self, origins: Array) -> tuple[Array, dict[str, Array], Array]:
        """The features, both rules and the truth, with a row for each value to forecast."""
        grid, ahead = self.terms.grid, self.terms.steps_out
        steps = origins[:, None] + np.arange(-BACK, ahead)
        known, rows = np.unique(steps, return_inverse=True)
        tables = usual_counts(self.flows, self.terms, self.calendar, known)
        usual, weekly, trust = (by_station(its[rows]) for its in tables)
        counts = by_station(self.flows.at(steps))
        past, truth, last = counts[:, :, :BACK], counts[:, :, BACK:], counts[:, :, BACK - 1 : BACK]
        off, to_come = past - usual[:, :, :BACK], usual[:, :, BACK:]
        columns = [last, to_come, to_come - last, weekly[:, :, BACK:] - to_come, trust[:, :, BACK:]]
        columns += [off[:, :, [-back]] for back in range(1, 5)]
        columns += [past[:, :, [-back]] - last for back in (2, 3, 4, 8, 12)]
        columns += [usual[:, :, [BACK - 1]], off[:, :, -1:].sum(axis=3, keepdims=True)]
        columns += [(past - weekly[:, :, :BACK])[:, :, -1:], or_zero(off).mean(2, keepdims=True)]
        columns.append(or_zero(off[:, :, -1:]).mean(axis=1, keepdims=True))
        columns += [each[:, its, -1:] for its in self.leaders.T for each in (off, past)]
        times = grid.start(steps[:, None, BACK:, None])
        columns += [times % DAY, workdays(self.calendar, times // DAY)]
        columns += np.indices(truth.shape, sparse=True)[1:]
        features = np.stack(np.broadcast_arrays(*columns), axis=-1, dtype=np.float32)
        rules = [np.where(np.isnan(a), b, a) for a, b in ((to_come, last), (last, to_come))]
        return features, dict(zip(("usual", "last"), rules, strict=True)), truth

    def forecast(self, origins: Array, seed: int) -> Array:
        training, held_out = self.table(self.training), self.table(self.held_out)
        rule = min(held_out[1], key=lambda name: np.nanmean(abs(held_out[1][name] - held_out[2])))
        sets = []
        for features, rules, truth in (training, held_out):
            is_known = ~np.isnan(change := truth - rules[rule])
            sets.append(lightgbm.Dataset(features[is_known], change[is_known]))
        trees = lightgbm.train(
            SETTINGS | {"seed": seed, "num_threads": 1},
            sets[0],
            MOST_TREES,
            valid_sets=sets[1:],
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        features, rules, truth = self.table(origins)
        change = trees.predict(features.reshape(truth.size, -1), num_threads=1)
        return np.maximum(rules[rule] + change.reshape(truth.shape), 0)


def boosted(like: TrafficBacktest, seed: int) -> TrafficBacktest:
    """For the same owners and windows."""
    calendar = like.days_ahead.calendar
    owners = (Owner(track, calendar) for track, _ in like.days_ahead.owners)
    forecast = side_by_side([owner.forecast(like.origins, seed) for owner in owners])
    return replace(like, method="lightgbm", forecast=forecast, alone=None)
