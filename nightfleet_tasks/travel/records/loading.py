"""Loads a village's records from the store, without those that are set aside."""

import json
import math
from collections.abc import Sequence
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
from nightfleet_tasks.travel.records import bundles, store
from nightfleet_tasks.travel.records.communities import (
    DAY,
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
    return judged_days(db, village).timeline()


def timelines(db: Database) -> dict[str, Timeline]:
    """Of the villages that have records which are believed."""
    found = {village: timeline(db, village) for village in store.villages(db)}
    return {village: line for village, line in found.items() if line.days.size}


def community(db: Database, village: str, days: tuple[int, int] = FOREVER) -> Community:
    """The village with its events of a half-open range of days."""
    recorded = timeline(db, village)
    events = bundles.read(db, village, days, {*recorded.days.tolist()})
    ids = dict(db.execute("SELECT household, id FROM residents WHERE village = ?", [village]))
    households = tuple(sorted(ids))
    events["resident"] = _renumber(events["resident"], [ids[name] for name in households])
    people = np.array([_person(db, village, household) for household in households], PERSON)
    return Community(village, households, people, _number_names(db, events), events, recorded)


def nameless(db: Database, village: str, recorded: Timeline, days: tuple[int, int]) -> Community:
    """Like `community` and far quicker, but it does not say who the households are."""
    events = bundles.read(db, village, days, {*recorded.days.tolist()})
    return _with_one_name(db, village, recorded, events, "")


def community_around(
    db: Database,
    village: str,
    recorded: Timeline,
    household: str,
    days: tuple[int, int],
    own_from: int,
) -> Community:
    """Like `nameless`, but for one household, whose earlier events it has too."""
    believed = {*recorded.days.tolist()}
    own = bundles.from_rows(db, village, (own_from, days[0]), household)
    own = own.compress([day in believed for day in (own["time"] // DAY).tolist()])
    events = bundles.read(db, village, days, believed, after=own)
    return _with_one_name(db, village, recorded, events, household)


def _with_one_name(
    db: Database, village: str, recorded: Timeline, events: Array, household: str
) -> Community:
    query = "SELECT id FROM residents WHERE village = ? AND household = ?"
    [asked] = db.execute(query, [village, household]).fetchone() or [0]  # which is nobody's id
    households = [""] * (events["resident"].max(initial=asked) + 1)
    people = np.zeros(len(households), PERSON)
    households[asked], people[asked] = household, _person(db, village, household)
    return Community(
        village, tuple(households), people, _number_names(db, events), events, recorded
    )


def _number_names(db: Database, events: Array) -> tuple[str, ...]:
    """The sorted names that these events use. Their ids are replaced by positions among those."""
    columns = {name: events[name].astype(np.intp) for name in ("place", "access")}
    used = [one for ids in columns.values() for one in np.flatnonzero(np.bincount(ids)).tolist()]
    query = "SELECT name, id FROM names WHERE id IN (SELECT value FROM json_each(?))"
    ids = {"": 0} | dict(db.execute(query, [json.dumps(used)]))
    names = tuple(sorted(ids))
    for column, values in columns.items():
        events[column] = _renumber(values, [ids[name] for name in names])
    return names


def _renumber(values: Array, ids: Sequence[int]) -> Array:
    """Replace each id by its position in `ids`."""
    positions = np.zeros(max(ids, default=0) + 1, np.int32)
    positions[list(ids)] = np.arange(len(ids))
    return positions.take(values)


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

    def believed(self) -> tuple[Array, Array]:
        is_believed = self.verdicts == BELIEVED
        return self.numbers[is_believed], self.events[is_believed]

    def timeline(self) -> Timeline:
        return Timeline.of(*self.believed())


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
    if accepted:
        verdicts[np.isin(days, accepted)] = BELIEVED
    return Days(days, events, verdicts)


def believed_days(db: Database, village: str) -> tuple[Array, Array]:
    return judged_days(db, village).believed()


def of_village(db: Database, village: str) -> list[Doubt]:
    return doubts_of(judged_days(db, village), village)


def doubts_of(judged: Days, village: str) -> list[Doubt]:
    days, events, verdicts = judged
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
    days, events = np.fromiter(chain(*db.execute(query, given)), np.int64).reshape(-1, 2).T
    return days, events
