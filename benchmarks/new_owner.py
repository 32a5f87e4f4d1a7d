"""An owner joins with three days of readings, and forecasts its first day with the fleet's release.

    python benchmarks/new_owner.py FOLDER [hzmetro los-loop]

The last owner is left out of the night. It joins anew on each test day. Alone, it has both rules,
and a model that it trains on its three days for as long as a night.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from one_night import train
from traffic_accuracy import CASES

from nightfleet_core.models.private import PrivateState
from nightfleet_tasks.traffic.records.clock import as_date, day_number


def show(name: str, folder: Path) -> None:
    case = CASES[name]
    study, records = case.study(), case.source(folder, 0)
    *_, newcomer = study.partition(records, case.devices).values()
    others = records.of(records.series.keys() - newcomer.series.keys())
    night = {"method": "fedstgd", "test_from": case.test_from, "devices": case.devices - 1}
    fleet = train(study.task, study, others, **night)
    release = replace(next(iter(fleet.served.values())), private=PrivateState())
    errors = defaultdict(list)
    for day in range(day_number(case.test_from), max(records.tallies()) + 1):
        held, first = newcomer.during(range(day - 3, day + 1)), as_date(day)
        # A night must hold out a day. That one decides nothing here, and is not trained on.
        own = case.study(held_out_from=first)
        alone = train(own.task, own, held, method="local", test_from=as_date(day + 1), devices=1)
        [served] = alone.served.values()
        served = replace(served, terms=served.terms.with_(calendar=release.terms.calendar))
        made = [
            study.backtest(replace(alone, served={"new": its}, records={"new": held}), first)
            for its in (release, served)
        ]
        forecasts = {"fleet's model": made[0].forecast, "own model": made[1].forecast}
        forecasts |= {"usual day": made[0].usual, "last value": made[0].last}
        for label, its in forecasts.items():
            if its is not None:
                errors[label].append(np.nanmean(abs(its - made[0].truth)[made[0].whole]))
    print(f"\n{name}\n| forecast | MAE | by first day |")
    for label, its in errors.items():
        print(f"| {label} | {np.mean(its):.2f} | {', '.join(f'{each:.2f}' for each in its)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=["hzmetro", "los-loop"])
    given = parser.parse_args()
    for name in given.cases:
        show(name, given.folder)


if __name__ == "__main__":
    main()
