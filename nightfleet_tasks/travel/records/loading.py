"""Loads a village's records from the store, without those that are set aside."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records.stray_days import (
    AHEAD,
    BELIEVED,
    REASONS,
    judge_days,
    latest_possible,
    spells,
    usual_size,
)
from nightfleet_core.records.upkeep import Doubt
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records import store
from nightfleet_tasks.travel.records.communities import (
    DAY,
    EVENT,
    PERSON,
    Community,
    Timeline,
    day_date,
)
from nightfleet_tasks.travel.records.store import FOREVER

_FULL_DAY = 30  # events; fewer may all be mistyped


def holdings(db: Database) -> Holdings:
    newest = max((line.newest() for line in timelines(db).values()), default=None)
    return Holdings(counts=store.counts(db), newest=None if newest is None else day_date(newest))


def timeline(db: Database, village: str) -> Timeline:
    return Timeline.of(*believed_days(db, village))


def timelines(db: Database) -> dict[str, Timeline]:
    """Of the villages that have records which are believed."""
    found = {village: timeline(db, village) for village in store.villages(db)}
    return {village: line for village, line in found.items() if line.days.size}


def community(db: Database, village: str, days: tuple[int, int] = FOREVER) -> Community:
    """The village with its events of a half-open range of days."""
    return _community(db, village, _events(db, village, days), asked=None)


def community_around(
    db: Database, village: str, household: str, days: tuple[int, int], own_from: int
) -> Community:
    """Like `community`, with one household's earlier events too, and only its register entry."""
    own = _events(db, village, (own_from, days[0]), household)
    return _community(db, village, chain(own, _events(db, village, days)), household)


def _events(
    db: Database, village: str, days: tuple[int, int], household: str | None = None
) -> Iterable[tuple[int, ...]]:
    # CROSS JOIN fixes the order of the loops: one seek for each resident, and never a scan.
    return db.execute(
        f"""SELECT time, resident, place, access, leaving
        FROM residents CROSS JOIN events ON resident = id
        WHERE village = :village AND time >= :start AND time < :end
        {"" if household is None else "AND household = :household"}""",
        {"village": village, "household": household, "start": days[0] * DAY, "end": days[1] * DAY},
    )


def _community(
    db: Database, village: str, rows: Iterable[tuple[int, ...]], asked: str | None
) -> Community:
    events, recorded = np.fromiter(rows, EVENT), timeline(db, village)
    if not (is_believed := np.isin(events["time"] // DAY, recorded.days)).all():
        events = events[is_believed]
    ids = dict(db.execute("SELECT household, id FROM residents WHERE village = ?", [village]))
    households = sorted(ids if asked is None else {*ids, asked})
    events["resident"] = _renumber(events["resident"], [ids.get(name, 0) for name in households])

    used = np.union1d(events["place"], events["access"]).tolist()
    query = "SELECT name, id FROM names WHERE id = ?"
    name_ids = {"": 0} | dict(db.execute(query, [one]).fetchone() for one in used)
    names = sorted(name_ids)
    for column in ("place", "access"):
        events[column] = _renumber(events[column], [name_ids[name] for name in names])

    people = np.full(len(households), np.array(_UNKNOWN, PERSON))
    for index, household in enumerate(households):
        if asked in (None, household):
            people[index] = _person(db, village, household)
    order = np.lexsort((events["place"], events["resident"], events["time"]))
    return Community(village, tuple(households), people, tuple(names), events[order], recorded)


def _renumber(values: Array, ids: Sequence[int]) -> Array:
    """Replace each id by its position in `ids`."""
    positions = np.zeros(max(ids, default=0) + 1, np.int32)
    positions[list(ids)] = np.arange(len(ids))
    return np.asarray(positions[values])


_UNKNOWN = (False, False, math.nan, math.nan)


def _person(db: Database, village: str, household: str) -> tuple[bool, bool, float, float]:
    """Where the records or the register name no village, the household alone must settle it."""
    rows = db.execute(
        """SELECT village, gender, age, born FROM register
        WHERE household = :household AND (village IN (:village, '') OR :village = '')""",
        {"household": household, "village": village},
    ).fetchall()
    matches = [row for row in rows if row[0] == village] or rows
    if len(matches) != 1:
        return _UNKNOWN
    _, gender, age, born = matches[0]
    return gender == "F", gender == "M", math.nan if age is None else age, born or math.nan


class Days(NamedTuple):
    """A village's recorded days, with each one's count of events and its verdict."""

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
        doubts.append(
            Doubt(
                village,
                str(first),
                str(last),
                int(count),
                f"{text}: {reason}.",
                option="village" if village else None,
                is_ahead=bool(verdicts[spell][0] == AHEAD),
            )
        )
    return doubts


def _columns(db: Database, query: str, given: list[str]) -> tuple[Array, Array]:
    days, events = np.array(db.execute(query, given).fetchall(), np.int64).reshape(-1, 2).T
    return days, events
