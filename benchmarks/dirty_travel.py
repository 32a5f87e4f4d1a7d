"""What wrong dates in 1% of MiBici's rows do to the travel task.

    python benchmarks/dirty_travel.py MIBICI/events.csv.gz

A third of the spoiled rows get another year, a third a day up to a month away, and a third their
day and month swapped. Both nights are tested on the residents' days that the spoiling left alone.
"""

import argparse
import csv
import gzip
import random
import tempfile
from datetime import date, timedelta
from pathlib import Path

from nightfleet.experiment import Experiment
from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.travel.records.communities import day_date

SETTINGS, TEST_FROM = {"country": "MX", "held_out_from": "2015-09-01"}, date(2015, 11, 1)
SHARE = 0.01

Key = tuple[str, str, str]  # a village, a household and a day


def wrong_date(day: date, chance: random.Random) -> date:
    kind = chance.randrange(3)
    if kind == 0:
        year = chance.choice([2005, 2014, 2016, 2025, 2051, 2099])
        return day.replace(year=year, day=min(day.day, 28))
    if kind == 1 and day.day <= 12 and day.day != day.month:
        return day.replace(month=day.day, day=day.month)
    return day + timedelta(chance.choice([-1, 1]) * chance.randint(1, 30))


def spoil(clean: Path, dirty: Path) -> set[Key]:
    """Return the days that lost a row or gained one."""
    chance, touched = random.Random(0), set()
    with gzip.open(clean, "rt", newline="") as source, dirty.open("w", newline="") as target:
        rows = csv.DictReader(source)
        (writer := csv.DictWriter(target, rows.fieldnames)).writeheader()
        for row in rows:
            if chance.random() < SHARE:
                day, rest = row["opened_time"][:10], row["opened_time"][10:]
                wrong = str(wrong_date(date.fromisoformat(day), chance))
                touched |= {(row["village_id"], row["household_id"], each) for each in (day, wrong)}
                row["opened_time"] = wrong + rest
            writer.writerow(row)
    return touched


def hits_of(data: Path) -> dict[Key, bool]:
    experiment = Experiment(
        "travel", None, SETTINGS, rounds=None, seed=0, compress=True, fleet_only=True
    )
    experiment.read(data, ReadOptions(), TEST_FROM)
    print(data.name, *experiment.study.notes or ["Nothing is set aside."], sep="\n  ")
    hits = {}
    for day in experiment.simulate("fedavg").backtest.days:
        community, slots = day.diary.community, day.happened("slot")
        for resident, told, slot in zip(day.residents, day.model.slot, slots, strict=True):
            if slot >= 0:
                key = community.village, community.households[resident], str(day_date(day.day))
                hits[key] = told == slot
    return hits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="MiBici's events.csv.gz")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        touched = spoil(data, dirty := Path(scratch, "spoiled.csv"))
        Path(scratch, "residents.csv").symlink_to(data.with_name("residents.csv").absolute())
        clean, spoiled = hits_of(data), hits_of(dirty)
    days = clean.keys() - touched
    print(f"All {len(clean):,} test days, clean: {sum(clean.values()) / len(clean):.2%}")
    for name, hits in (("clean", clean), ("spoiled", spoiled)):
        print(f"{name}: {sum(hits.get(day, 0) for day in days) / len(days):.2%} of {len(days):,}")


if __name__ == "__main__":
    main()
