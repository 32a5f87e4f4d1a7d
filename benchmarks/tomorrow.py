"""Reproduces the whole-day figures of docs/results/tomorrow.md. No model is trained.

python benchmarks/tomorrow.py FOLDER [CASE ...] [--validation]
"""

import argparse
from pathlib import Path

from traffic_accuracy import CASES

from nightfleet_core.workdays import look_up_calendar
from nightfleet_tasks.traffic.evaluation import sifting
from nightfleet_tasks.traffic.evaluation.days_ahead import DaysAhead
from nightfleet_tasks.traffic.records.clock import day_number
from nightfleet_tasks.traffic.training.grid import on_grid
from nightfleet_tasks.traffic.training.terms import TrafficTerms
from nightfleet_tasks.traffic.training.tracks import tracks_of


def show(name: str, folder: Path, validates: bool) -> None:
    case = CASES[name]
    study, records = case.study(), case.source(folder, 0)
    task, first = study.task, day_number(case.test_from)
    hands = study.partition(records, case.devices)
    offers = {owner: task.offer(study.before(its, case.test_from)) for owner, its in hands.items()}
    terms = TrafficTerms.model_validate(task.agree(offers).details)
    owners = [
        (track, on_grid(sifting.believed(its), terms.grid, terms.channels))
        for its in hands.values()
        for track in tracks_of(sifting.as_first_seen(its, first), terms)
    ]
    calendar = look_up_calendar(task.settings.country, terms.first, case.test_from)
    days = range(first - 7, first) if validates else range(first, max(records.tallies()) + 1)
    print(f"\n{name}\n| days ahead | MAE | the usual day's | less by | covered |")
    for its in DaysAhead(owners, calendar).figures(days, range(1, 8)):
        errors = (
            f"{its['mae']:.2f} | {its['usual_mae']:.2f} | {1 - its['mae'] / its['usual_mae']:.1%}"
        )
        print(f"| {its['days_ahead']} | {errors} | {its['coverage']:.1%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=["hzmetro", "hangzhou-10min", "nyc-taxi"])
    parser.add_argument("--validation", action="store_true", help="the week before the test days")
    given = parser.parse_intermixed_args()
    for name in given.cases:
        show(name, given.folder, given.validation)


if __name__ == "__main__":
    main()
