"""Measures what faulty readings cost, and how many sound ones are set aside.

    python benchmarks/dirty_traffic.py spoil hzmetro.csv.gz [--seeds 3] [--share 0.01]
    python benchmarks/dirty_traffic.py clean FILE...

`spoil` gives a third each of that share spikes, stuck stretches and wrong dates, in training and
test alike. The faults are synthetic. Both runs are scored on the test values that were not spoiled.
"""

import argparse
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from one_night import train

from nightfleet_core.seeds import Rng, rng_for
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.evaluation import sifting
from nightfleet_tasks.traffic.evaluation.backtest import TrafficBacktest
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy
from nightfleet_tasks.traffic.records.clock import DAY, HOUR
from nightfleet_tasks.traffic.records.series import Records, Series
from nightfleet_tasks.traffic.settings import TrafficSettings
from nightfleet_tasks.traffic.task import Traffic
from nightfleet_tasks.traffic.training.grid import on_grid
from nightfleet_tasks.traffic.training.windows import by_station, steps_ahead

TASK = Traffic(TrafficSettings(country="CN", held_out_from=date(2019, 1, 19)))
TEST_FROM = date(2019, 1, 21)

CODES = 9999, 65_535, 999_999, 2**32 - 1
LONGEST_STRETCH = 220  # readings: three days of HZMetro
SHIFTS = 8 * HOUR, 21 * DAY, 31 * DAY, -365 * DAY, 365 * DAY, 43 * 365 * DAY, -49 * 365 * DAY


def spoiled(records: Records, share: float, rng: Rng) -> tuple[Records, dict[str, Array]]:
    """The faulty records, and which of each station's true readings were touched."""
    names = list(records.series)
    times = {name: its.times.copy() for name, its in records.series.items()}
    counts = {name: its.counts.copy() for name, its in records.series.items()}
    touched = {name: np.zeros(its.size, bool) for name, its in times.items()}

    def spike(name: str, row: int) -> int:
        channel = rng.integers(len(records.channels))
        multiple = (counts[name][row, channel] + 10) * rng.integers(5, 50)
        counts[name][row, channel] = rng.choice(CODES) if rng.random() < 0.5 else multiple
        return 1

    def stick(name: str, row: int) -> int:
        stretch = counts[name][row : row + int(LONGEST_STRETCH ** rng.uniform(0.3, 1))]
        stretch[:] = stretch[0] * (rng.random() < 0.5)
        return len(stretch)

    def misdate(name: str, row: int) -> int:
        # The reader refuses a file with two counts for one time, so the time must be free.
        if (time := times[name][row] + rng.choice(SHIFTS)) in times[name]:
            return 0
        times[name][row] = time
        return 1

    for fault in (stick, spike, misdate):
        left = share * sum(its.size for its in times.values()) / 3
        while left > 0:
            name = names[rng.integers(len(names))]
            if not touched[name][row := int(rng.integers(times[name].size))]:
                size = fault(name, row)
                touched[name][row : row + size] = True
                left -= size
    orders = {name: np.argsort(its) for name, its in times.items()}
    series = {name: Series(times[name][its], counts[name][its]) for name, its in orders.items()}
    return replace(records, series=series), touched


def simulated(records: Records, seed: int) -> TrafficBacktest:
    """Through a file, as `simulate` gets them."""
    study = TrafficStudy(TASK)
    with tempfile.TemporaryDirectory() as folder:
        records = study.read(study.write(records, Path(folder))[0], ReadOptions())
    print(*study.notes, flush=True)
    trained = train(TASK, study, records, method="fedstgd", seed=seed, test_from=TEST_FROM)
    return study.backtest(trained, TEST_FROM)


def compare(file: Path, share: float, seeds: int) -> None:
    records = TrafficStudy(TASK).read(file, ReadOptions())
    for seed in range(seeds):
        dirty, touched = spoiled(records, share, rng_for(seed, "faults"))
        runs = simulated(records, seed), simulated(dirty, seed)
        clean, terms = runs[0], runs[0].terms
        assert (runs[1].days, runs[1].stations) == (clean.days, clean.stations)
        masks = {name: its[:, None] for name, its in touched.items()}
        sound = on_grid(sifting.without(records, masks), terms.grid, terms.channels)
        truth = by_station(sound.of(clean.stations).at(steps_ahead(terms, clean.origins)))
        is_scored = ~np.isnan(truth) & clean.whole[:, None, None, None]
        before, after = (np.abs(run.forecast - truth)[is_scored].mean() for run in runs)
        print(
            f"seed {seed}: {sum(map(np.sum, touched.values())):,} readings spoiled; MAE on "
            f"{is_scored.sum():,} values {before:.2f} clean and {after:.2f} spoiled "
            f"({after / before - 1:+.2%})",
            flush=True,
        )


def count_set_aside(file: Path, options: ReadOptions) -> None:
    found = Traffic.inspect(file, options)
    aside, readings = sum(doubt.records for doubt in found.doubts), found.facts["readings"]
    print(f"{file.name}: {aside:,} of {readings:,} readings set aside ({aside / readings:.3%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["spoil", "clean"])
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--share", type=float, default=0.01)
    parser.add_argument("--column", action="append", default=[], help="as for `inspect`")
    arguments = parser.parse_args()
    for file in arguments.files:
        if arguments.what == "spoil":
            compare(file, arguments.share, arguments.seeds)
        else:
            count_set_aside(file, ReadOptions(column=arguments.column))


if __name__ == "__main__":
    main()
