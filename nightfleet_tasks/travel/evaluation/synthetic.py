"""Synthetic door records for the demo: ten communities whose residents keep loose routines."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from nightfleet_core.seeds import Rng, rng_for

SIZES = (90, 70, 55, 45, 35, 28, 22, 16, 12, 8)
DAYS = 56
_START = datetime(2025, 1, 6)
_ACCESS = ("card", "code", "face")
_ERRANDS = ("market", "park", "clinic", "library", "bus stop", "cafe")


@dataclass(frozen=True)
class _Routine:
    hours: tuple[float, ...]  # of the first trip on workdays; several are shifts that take turns
    spread: float
    chance: float
    places: tuple[str, ...]


_COMMUTER = _Routine((7.4,), 0.45, 0.94, ("station", "bus stop", "car park"))
_PUPIL = _Routine((7.1,), 0.25, 0.97, ("school",))
_SHIFTS = _Routine((5.5, 13.5, 21.0), 0.3, 0.92, ("factory", "hospital"))
_AT_HOME = _Routine((13.5,), 1.6, 0.55, _ERRANDS)
_RETIRED = _Routine((9.6,), 1.1, 0.75, ("park", "market", "clinic"))
_SHIFT_DAYS = 2


def write_synthetic(folder: Path, seed: int, sizes: tuple[int, ...] = SIZES) -> Path:
    """Write the records and a register beside them, and return the path of the records."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "synthetic-events.csv"
    with path.open("w", newline="") as doors, (folder / "residents.csv").open("w") as people:
        events, register = csv.writer(doors), csv.writer(people, lineterminator="\n")
        events.writerow(["village_id", "household_id", "opened_time", "opened_location", "access"])
        register.writerow(["village_id", "household_id", "gender", "age"])
        for number, size in enumerate(sizes, 1):
            village = f"synthetic-{number:02}"
            rng = rng_for(seed, village)
            retired_share = rng.uniform(0.15, 0.45)
            for index in range(size):
                household = f"{village}-home-{index + 1:03}"
                age = rng.integers(60, 88) if rng.random() < retired_share else rng.integers(12, 60)
                register.writerow([village, household, _pick(("F", "M"), rng), age])
                events.writerows([village, household, *trip] for trip in _trips(int(age), rng))
    return path


def _routine(age: int, rng: Rng) -> _Routine:
    if age >= 60:
        return _RETIRED
    if age < 19:
        return _PUPIL
    return (_COMMUTER, _SHIFTS, _AT_HOME)[rng.choice(3, p=(0.62, 0.18, 0.2))]


def _trips(age: int, rng: Rng) -> Iterator[tuple[str, str, str]]:
    routine = _routine(age, rng)
    lateness, phase = rng.normal(0, routine.spread), rng.integers(6)
    usual_place, usual_access = _pick(routine.places, rng), _pick(_ACCESS, rng)
    errand = _pick(_ERRANDS, rng)
    moves_in = rng.integers(DAYS) if rng.random() < 0.08 else 0
    leaves = rng.integers(2 * DAYS)  # about half of them are away for a week
    for day in range(moves_in, DAYS):
        on_duty = day % 7 < 5 or routine is _SHIFTS
        if leaves <= day < leaves + 7 or rng.random() > (routine.chance if on_duty else 0.65):
            continue
        if on_duty:
            hour = routine.hours[(day + phase) // _SHIFT_DAYS % len(routine.hours)]
            trips = [(rng.normal(hour + lateness, routine.spread), usual_place)]
        else:
            trips = [(rng.normal(10.8 + lateness, 1.4), errand)]
        if trips[0][0] < 15 and rng.random() < (0.55 if age < 60 else 0.35):
            trips.append((rng.normal(18.6 if age < 60 else 16.8, 0.9), errand))
        for hour, place in trips:
            time = _START + timedelta(day, round(3600 * min(max(hour, 0), 23.9)))
            yield (
                str(time),
                place if rng.random() < 0.8 else _pick(_ERRANDS, rng),
                usual_access if rng.random() < 0.9 else _pick(_ACCESS, rng),
            )


def _pick(choices: tuple[str, ...], rng: Rng) -> str:
    return choices[rng.integers(len(choices))]
