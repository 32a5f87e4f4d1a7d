"""What a channel measures, by its name. Counts add up over time, and the other kinds average."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import numpy as np

from nightfleet_core.tables.column_names import plain, words
from nightfleet_core.values import Array

Kind = Literal["count", "speed", "occupancy", "time"]

_NAMES: dict[Kind, re.Pattern[str]] = {
    # `speeding` and `speed_violations` count vehicles.
    "count": re.compile(
        r"\b(counts?|volume|speeding|speeders|violations?|over|above|below|bin|class|samples?)\b"
        r"|超速"
    ),
    "time": re.compile(
        r"(travel|journey|trip|running) ?(time|minutes|seconds)|reisezeit|fahrzeit"
        r"|temps de (parcours|trajet)|tiempo de (viaje|recorrido)|(行程|旅行|通行|行驶)时间"
    ),
    "speed": re.compile(
        r"speed|geschwindigkeit|\b(vitesse|velocidade?|velocita|velocity|snelheid)\b"
        r"|\b(mph|kph|kmh|km h)\b|速度|车速"
    ),
    "occupancy": re.compile(r"occupancy|belegung|\b(occ|occupation|ocupacion)\b|占有率"),
}


@lru_cache(maxsize=1024)
def kind_of(channel: str) -> Kind:
    name = " ".join(words(plain(channel))).lower()
    return next((kind for kind, pattern in _NAMES.items() if pattern.search(name)), "count")


def are_counts(channels: Iterable[str]) -> Array:
    return np.array([kind_of(channel) == "count" for channel in channels], bool)


def decimals_of(channel: str) -> int:
    """An occupancy may be a fraction."""
    return 4 if kind_of(channel) == "occupancy" else 2


def in_figures(channel: str, *numbers: float) -> list[str]:
    """For people to read, all with the same decimals."""
    largest = max(numbers)
    decimals = 0 if kind_of(channel) == "count" or largest >= 20 else 1 if largest >= 2 else 3
    return [f"{number:,.{decimals}f}" for number in numbers]
