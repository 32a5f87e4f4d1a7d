"""A synthetic city: two lines that cross in a busy centre, a quiet ring, and three communities."""

import math
from datetime import date, datetime, time
from itertools import pairwise
from pathlib import Path

import numpy as np

from nightfleet_core.seeds import rng_for
from nightfleet_core.tables.writing import write_csv
from nightfleet_core.values import Array
from nightfleet_core.workdays import weekdays
from nightfleet_tasks.traffic.records.clock import DAY, HOUR, MINUTE, as_seconds, day_number
from nightfleet_tasks.traffic.records.series import Records, Series

Position = tuple[float, float]  # east and north of the centre, in stops

NODES = 3
# The records end on this morning, a Monday, and the door records with the day before.
NOW = datetime.combine(date(2025, 3, 3), time(7))
COMMUNITIES = {"West 5": 90, "South 5": 70, "East 4": 55}  # each one's station and residents
PLACES = {
    "station": "East 5",
    "bus stop": "North 4",
    "car park": "North 5",
    "school": "North 3",
    "factory": "Ring 2",
    "hospital": "Ring 11",
    "market": "Centre",
    "park": "Ring 5",
    "clinic": "South 2",
    "library": "West 1",
    "cafe": "East 1",
}
WALK_MINUTES = 4

_ARMS = {"East": (1, 0), "North": (0, 1), "West": (-1, 0), "South": (0, -1)}
_ARM_STOPS, _RING_AT, _RING_STOPS = 5, 3, 3  # the last, between two arms
_MINUTES_A_STOP = {"line 1": 2, "line 2": 2, "the ring": 2.5}
_DAYS, _OPEN_FROM, _OPEN_UNTIL, _INTERVAL = 28, 5 * HOUR, 23 * HOUR, 15 * MINUTE
_WHOLE_DAY, _ONE_STEP = 0.12, 0.08  # deviations of the logarithm of a count


def _lay_out() -> tuple[dict[str, Position], dict[str, list[str]]]:
    positions: dict[str, Position] = {"Centre": (0, 0)}
    arms = {arm: [f"{arm} {n}" for n in range(1, _ARM_STOPS + 1)] for arm in _ARMS}
    ring = []
    for quarter, (arm, (east, north)) in enumerate(_ARMS.items()):
        positions |= {name: (n * east, n * north) for n, name in enumerate(arms[arm], 1)}
        ring.append(arms[arm][_RING_AT - 1])
        for n in range(1, _RING_STOPS + 1):
            angle = math.pi / 2 * (quarter + n / (_RING_STOPS + 1))
            ring.append(f"Ring {quarter * _RING_STOPS + n}")
            positions[ring[-1]] = _RING_AT * math.cos(angle), _RING_AT * math.sin(angle)
    return positions, {
        "line 1": [*arms["West"][::-1], "Centre", *arms["East"]],
        "line 2": [*arms["South"][::-1], "Centre", *arms["North"]],
        "the ring": [*ring, ring[0]],
    }


POSITIONS, LINES = _lay_out()


def write_links(path: Path) -> None:
    rows = [
        (a, b, round(_MINUTES_A_STOP[line] * math.dist(POSITIONS[a], POSITIONS[b]), 1), line)
        for line, stations in LINES.items()
        for a, b in pairwise(stations)
    ]
    with path.open("w") as file:
        write_csv(file, ("from_station", "to_station", "minutes", "line"), rows)


def counts(seed: int) -> Records:
    """Up to `NOW`. The nearer a station is to the centre, the more people pass it."""
    rng = rng_for(seed, "synthetic city")
    days = day_number(NOW.date()) - np.arange(_DAYS, -1, -1)
    times = (days[:, None] * DAY + np.arange(_OPEN_FROM, _OPEN_UNTIL, _INTERVAL)).ravel()
    weather = rng.normal(0, _WHOLE_DAY, days.size).repeat(times.size // days.size)
    series, is_past = {}, times < as_seconds(NOW)
    for name, position in POSITIONS.items():
        out = math.hypot(*position) / _ARM_STOPS
        size = 60 if name.startswith("Ring") else 80 + 400 * (1 - out) ** 2
        surge = np.exp(weather + rng.normal(0, _ONE_STEP, times.size))
        counted = rng.poisson(size * _usual_day(times, homes=0.1 + 0.8 * out) * surge[:, None])
        series[name] = Series(times[is_past], counted[is_past].astype(np.float32))
    return Records(("entries", "exits"), series)


def _usual_day(times: Array, homes: float) -> Array:
    """Entries and exits. Workdays have a sharp rush in the morning and a broad one at night."""
    hour = (times % DAY / HOUR)[:, None]
    morning, evening = np.exp(-(((hour - 8) / 0.6) ** 2)), np.exp(-((hour - 18) ** 2))
    rush = 4 * (morning * [homes, 1 - homes] + 0.7 * evening * [1 - homes, homes])
    return np.asarray(0.4 + rush * (weekdays(times // DAY) < 5)[:, None])
