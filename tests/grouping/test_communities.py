"""MSCFL on the travel task, whose heads start at zero, with synthetic communities."""

import csv
from datetime import datetime, timedelta

import numpy as np
import pytest

from nightfleet.experiment import Experiment
from nightfleet_core.tables.options import ReadOptions

SIZES = (50, 21, 22, 40, 21, 25, 10)  # the last is too small to send a signature

# From a community's kind and whether it is a workday: the hour of going out, or None to stay in.
ROUTINES = {
    "early against late": lambda kind, is_workday: (6.5, 17)[kind],
    "workdays against weekends": lambda kind, is_workday: 9 if is_workday == kind else None,
    "alike": lambda kind, is_workday: 9,
}


def write_doors(path, routine):
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["village_id", "household_id", "opened_time", "opened_location"])
        for village, size in enumerate(SIZES):
            for household in range(size):
                lateness, chance = rng.normal(0, 0.7), rng.uniform(0.5, 0.95)
                for day in range(56):
                    hour = routine(village % 2, day % 7 < 5)
                    if hour is not None and rng.random() < chance:
                        since = timedelta(day, round(3600 * rng.normal(hour + lateness, 1)))
                        when = datetime(2025, 1, 6) + since
                        rows.writerow([f"v{village}", f"v{village}-{household}", when, "gate"])


@pytest.mark.parametrize("kinds", ROUTINES)
def test_opposite_kinds_of_community_are_found_and_like_ones_stay_together(tmp_path, kinds):
    write_doors(tmp_path / "doors.csv", ROUTINES[kinds])
    experiment = Experiment("travel", "mscfl", {}, rounds=1, seed=0)
    experiment.read(tmp_path / "doors.csv", ReadOptions())
    lineup = experiment.simulate("mscfl").night.lineup
    assert list(lineup.groups.values()) == ([0] * 6 if kinds == "alike" else [0, 1] * 3)
    assert "v6" not in {*lineup.groups, *lineup.home}
