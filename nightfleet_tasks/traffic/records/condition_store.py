"""A device's conditions in SQLite. They lie apart from its readings, so they may lie ahead."""

import json
from collections.abc import Collection, Sequence

import numpy as np
from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records import renamings
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.tables.notes import listed
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.conditions import Conditions, gather_conditions
from nightfleet_tasks.traffic.records.reading.condition_names import NOTHING, closes, is_weather
from nightfleet_tasks.traffic.records.reading.condition_rows import (
    EVERYWHERE,
    HOLDS_FOR,
    MOST_NAMES,
    Condition,
    Lasts,
)

CONDITIONS = Sourced("conditions", ("time", "station", "name"), ("until", "lasts", "value"))

_SELECT = f"SELECT {', '.join(Condition._fields)} FROM conditions"
_IS_LONG = f"until - time > {HOLDS_FOR}"
READ_AHEAD = 9 * DAY  # further than most forecasts reach


def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE conditions (time INTEGER, station TEXT, name TEXT, until INTEGER,
            lasts INTEGER, value, PRIMARY KEY (time, station, name)) WITHOUT ROWID"""
    )
    CONDITIONS.prepare(db)
    db.execute(f"CREATE INDEX long_conditions ON conditions (until) WHERE {_IS_LONG}")
    db.execute("CREATE INDEX conditions_by_name ON conditions (name, time)")


def names(db: Database) -> list[str]:
    """Jumps from each to the next in the index, since every message asks."""
    found, query = [""], "SELECT min(name) FROM conditions WHERE name > ?"
    while name := db.execute(query, found[-1:]).fetchone()[0]:
        found.append(name)
    return found[1:]


def add(db: Database, conditions: Sequence[Condition]) -> Intake:
    """A later one replaces that of the same time, station and name: forecasts get revised."""
    if len(held := {*names(db), *(each.name for each in conditions)}) > MOST_NAMES:
        raise Refusal(
            f"This brings the names of conditions to {len(held)}, and the limit is {MOST_NAMES}. "
            f"Keep to those that the device has ({listed(names(db))}), or choose columns with "
            "--column condition=NAME."
        )
    renamed, intake = renamings.aliases(db, "station"), Intake(db)
    rows = (each._replace(station=renamed.get(each.station, each.station)) for each in conditions)
    intake.add(CONDITIONS, [row for row in rows if _tells(db, row)])
    return intake


def _tells(db: Database, row: Condition) -> bool:
    """That nothing is on is worth a row only where it ends or cancels something."""
    if row.value != NOTHING or row.lasts == Lasts.UNTIL_THE_NEXT:
        return True
    return bool(
        db.execute(f"SELECT 1 FROM conditions WHERE {CONDITIONS.at_key}", row[:3]).fetchall()
    )


def read(
    db: Database,
    periods: Sequence[tuple[int, int]],
    only: Collection[str] | None = None,
    ahead: int = READ_AHEAD,
) -> Conditions:
    """Those that bear on these periods, and on the days that may be forecast after the last."""
    if not periods:
        return Conditions()
    first, last = min(start for start, _ in periods), max(end for _, end in periods)
    if not db.execute("SELECT 1 FROM conditions LIMIT 1").fetchone():
        return Conditions()
    ours = "1" if only is None else "station IN (SELECT value FROM json_each(?3))"
    given = [] if only is None else [json.dumps([EVERYWHERE, *only])]
    query = f"""{_SELECT} INDEXED BY long_conditions
        WHERE {_IS_LONG} AND until > ?1 AND time < ?2 AND {ours}"""
    rows, done = db.execute(query, [first - DAY, last + ahead, *given]).fetchall(), first - DAY
    for start, end in sorted([*periods, (last, last + ahead)]):
        # An event draws its crowd before it starts, and sends it home afterwards.
        start, done = max(start - 2 * HOLDS_FOR, done), max(end + HOLDS_FOR, done)
        query = f"{_SELECT} WHERE time >= ?1 AND time < ?2 AND {ours}"
        rows += db.execute(query, [start, done, *given])
    return gather_conditions(map(Condition._make, rows))


def occasions(db: Database) -> Conditions:
    """All but the weather, of any time."""
    query = f"{_SELECT} WHERE name = ?"
    rows = (row for name in names(db) if not is_weather(name) for row in db.execute(query, [name]))
    return gather_conditions(map(Condition._make, rows))


def are_closed(db: Database, station: str, starts: Array, seconds: int) -> Array:
    """For each step, whether a closure of that station touches it."""
    closed = np.zeros(starts.size, bool)
    periods = [(int(starts.min()), int(starts.max()) + seconds)] if starts.size else []
    for name, _, its in read(db, periods, [station], ahead=0).each():
        its = its.take(np.array([closes(name, word) for word in its.words], bool))
        if its.since.size:
            begun = np.searchsorted(its.since, starts + seconds)
            closed |= (begun > 0) & (np.maximum.accumulate(its.until)[begun - 1] > starts)
    return closed
