"""Tests the forecasts of whole days, from several days before each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightfleet_core.values import Json
from nightfleet_core.workdays import Calendar
from nightfleet_tasks.traffic.serving.whole_days import DayForecaster, blocks_of
from nightfleet_tasks.traffic.training.grid import Flows
from nightfleet_tasks.traffic.training.tracks import Track


@dataclass(frozen=True)
class DaysAhead:
    """Each owner's track, with what it believes in the end."""

    owners: Sequence[tuple[Track, Flows]]
    calendar: Calendar

    def figures(self, days: range, distances: Iterable[int]) -> list[Json]:
        """A day is forecast as a device would answer for it, from the readings known by then."""
        totals = {distance: np.zeros(4) for distance in distances}
        for track, believed in self.owners:
            for block in blocks_of(track.flows.stations):
                forecaster = DayForecaster(
                    replace(track, flows=track.flows.of(block)), self.calendar
                )
                truths = believed.of(block)
                for distance, total in totals.items():
                    for made in (forecaster.forecast(day, distance) for day in days):
                        truth = truths.at(made.steps)
                        errors, of_usual = abs(made.counts - truth), abs(made.usual - truth)
                        parts = errors >= 0, errors, of_usual, errors <= made.margins
                        total += [np.nansum(part, dtype=float) for part in parts]
        return [
            {
                "days_ahead": distance,
                "values": int(size),
                **dict(
                    zip(("mae", "usual_mae", "coverage"), (its / size for its in sums), strict=True)
                ),
            }
            for distance, total in totals.items()
            for size, *sums in [total.tolist()]
            if size
        ]
