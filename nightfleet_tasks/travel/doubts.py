"""Which of a village's days are set aside. Their sizes decide, whenever it is asked."""

from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records.stray_days import (
    BELIEVED,
    REASONS,
    judge_days,
    latest_possible,
    spells,
    usual_size,
)
from nightfleet_core.records.upkeep import Doubt
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records import day_date

_FULL_DAY = 30  # events; fewer may all be mistyped


class Days(NamedTuple):
    numbers: Array
    events: Array
    verdicts: Array


def judged_days(db: Database, village: str) -> Days:
    query = "SELECT day, events FROM days WHERE village = ? AND events ORDER BY day"
    days, events = _columns(db, query, [village])
    if not days.size:
        return Days(days, events, days)
    latest = latest_possible(days, events)
    if days[-1] > latest_possible(days[:0], events[:0]):  # the other villages vouch for the clock
        latest = latest_possible(*_columns(db, "SELECT day, events FROM days", []))
    usual = usual_size(events)
    thin = events < max(usual / 25, min(usual / 4, 5))
    verdicts = judge_days(days, events, thin, events >= max(usual / 2, _FULL_DAY), latest)
    accepted = [
        day for (day,) in db.execute("SELECT day FROM accepted WHERE village = ?", [village])
    ]
    return Days(days, events, np.where(np.isin(days, accepted), BELIEVED, verdicts))


def believed_days(db: Database, village: str) -> tuple[Array, Array]:
    days, events, verdicts = judged_days(db, village)
    return days[verdicts == BELIEVED], events[verdicts == BELIEVED]


def of_village(db: Database, village: str) -> list[Doubt]:
    days, events, verdicts = judged_days(db, village)
    doubts = []
    for spell in reversed(spells(days, verdicts)):
        first, last, count = (
            day_date(days[spell][0]),
            day_date(days[spell][-1]),
            events[spell].sum(),
        )
        where = f' of the village "{village}"' if village else ""
        when = first if first == last else f"{first} to {last}"
        text = f"{count:,} door record{'s' * int(count != 1)}{where} dated {when}"
        reason = REASONS[verdicts[spell][0]]
        doubts.append(Doubt(village, str(first), str(last), int(count), f"{text}: {reason}."))
    return doubts


def _columns(db: Database, query: str, given: list[str]) -> tuple[Array, Array]:
    days, events = np.array(db.execute(query, given).fetchall(), np.int64).reshape(-1, 2).T
    return days, events
