"""A device's readings in SQLite: a row for each time and station, a column for each channel.

What is read from here lacks the counts that are set aside.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.stray_days import BELIEVED, latest_possible
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import condition_store
from nightfleet_tasks.traffic.records.clock import DAY
from nightfleet_tasks.traffic.records.conditions import recalled_days
from nightfleet_tasks.traffic.records.reading import Readings
from nightfleet_tasks.traffic.records.rhythm import RECENT_READINGS
from nightfleet_tasks.traffic.records.screening import Verdict, judge
from nightfleet_tasks.traffic.records.series import DayTally, Link, Records, gather

LINKS = Sourced("links", ("one", "other"), ("is_shared",))

_CHUNK_ROWS = 20_000
_DAYS_BEFORE_1970 = 719_162
_STATION_IDS = 2**24  # with a time, that still fits 64 bits


def readings(db: Database) -> Sourced:
    return Sourced("readings", ("time", "station"), tuple(channels(db).values()), time="time")


def stations(db: Database) -> dict[str, int]:
    return dict(db.execute("SELECT name, id FROM stations"))


def channels(db: Database) -> dict[str, str]:
    """Each channel's column, in the order of `channel_ids`."""
    return dict(db.execute("SELECT name, 'channel_' || id FROM channels ORDER BY id"))


def channel_ids(db: Database) -> list[int]:
    return [id_ for (id_,) in db.execute("SELECT id FROM channels ORDER BY id")]


def links(db: Database) -> list[Link]:
    return list(db.execute("SELECT one, other FROM links"))


def shared_links(db: Database) -> tuple[Link, ...]:
    return tuple(db.execute("SELECT one, other FROM links WHERE is_shared"))


def day_of(time: str) -> str:
    """In SQL. SQLite divides towards zero, so a time before 1970 is first made positive."""
    return f"({time} + {_DAYS_BEFORE_1970 * DAY}) / {DAY} - {_DAYS_BEFORE_1970}"


def mark_stale(db: Database, table: str) -> None:
    """Have the next review look at the stations and times that this table holds."""
    db.execute(f"INSERT OR IGNORE INTO stale SELECT station, {day_of('time')} FROM {table}")


def count_readings(db: Database) -> int:
    """With those that are set aside."""
    return int(db.execute("SELECT total(readings + lone) FROM days").fetchone()[0])


def stray_days(db: Database) -> dict[int, int]:
    """The days that are not believed, each with its verdict."""
    rows = db.execute("SELECT day, readings, stations FROM days WHERE readings ORDER BY day")
    verdicts = judge({day: DayTally(*tally) for day, *tally in rows})
    return {day: verdict for day, verdict in verdicts.items() if verdict != BELIEVED}


def end_of_present(db: Database) -> float:
    """The time from which readings are still to come. It is endless if the clock is unsound."""
    rows = db.execute("SELECT day, readings FROM days WHERE readings").fetchall()
    return (latest_possible(*np.array(rows, np.int64).reshape(-1, 2).T) + 1) * DAY


def tallies(db: Database) -> dict[int, DayTally]:
    """Of the readings whose time is believed, or was accepted."""
    strays = stray_days(db)
    rows = db.execute("SELECT day, readings, stations, accepted FROM days ORDER BY day")
    found = {
        day: DayTally(accepted, min(stations, accepted))
        if day in strays
        else DayTally(size, stations)
        for day, size, stations, accepted in rows
    }
    return {day: tally for day, tally in found.items() if tally.readings}


def first_time(db: Database, since: int, only: Collection[str] | None = None) -> int | None:
    query = f"""SELECT time FROM readings
        WHERE time >= ? AND {is_timely(db)} AND +{_is_among(db, only)} ORDER BY time LIMIT 1"""
    return next((time for (time,) in db.execute(query, [since])), None)


def recent_times(db: Database, before: int) -> dict[str, Array]:
    """The times of each station's last readings, also of those whose counts are set aside."""
    query = f"""SELECT time FROM readings WHERE station = ? AND time < ? AND {is_timely(db)}
        ORDER BY time DESC LIMIT {RECENT_READINGS}"""
    found = {
        name: db.execute(query, [id_, before]).fetchall() for name, id_ in stations(db).items()
    }
    return {name: np.array(rows[::-1], np.int64)[:, 0] for name, rows in found.items() if rows}


def timely(db: Database, start: int, end: int) -> Array:
    """The time and the station of each reading of that period whose time is believed, in order."""
    query = f"SELECT time, station FROM readings WHERE time >= ? AND time < ? AND {is_timely(db)}"
    rows = db.execute(f"{query} ORDER BY time", [start, end]).fetchall()
    return np.array(rows, np.int64).reshape(-1, 2)


def is_timely(db: Database) -> str:
    """A condition on `readings`: nothing speaks against the time."""
    same = "its.time = readings.time AND its.station = readings.station"
    return f"""NOT EXISTS (SELECT 1 FROM doubts its WHERE {same} AND reason = {Verdict.LONE:d})
        AND ({day_of("readings.time")} NOT IN ({", ".join(map(str, stray_days(db)))})
        OR EXISTS (SELECT 1 FROM accepted its WHERE {same}))"""


def _is_among(db: Database, names: Collection[str] | None) -> str:
    if names is None:
        return "1"
    ids = (str(id_) for name, id_ in stations(db).items() if name in names)
    return f"station IN ({', '.join(ids)})"


def read(
    db: Database,
    periods: Sequence[tuple[int, int]],
    only: Collection[str] | None = None,
    *,
    with_doubts: bool = False,
    ahead: int = 0,
) -> Records:
    """The readings from the start of each period to just before its end.

    The conditions reach at least `ahead` seconds further.
    """
    columns = channels(db)
    chunks = _chunks(db, list(columns.values()), periods, _is_among(db, only), with_doubts)
    conditions = condition_store.read(db, periods, only, max(ahead, condition_store.READ_AHEAD))
    return replace(
        gather(list(columns), chunks, links(db)), conditions=conditions, shared=shared_links(db)
    )


def read_for_night(db: Database, days: range) -> Records:
    """These days, and the special ones that are recalled from before them."""
    records = read(db, [(days.start * DAY, days.stop * DAY)])
    occasions = condition_store.occasions(db)
    if not (older := occasions and recalled_days(occasions, days, records.readings_a_day())):
        return records
    recalled = read(db, [(day * DAY, (day + 1) * DAY) for day in older])
    conditions = condition_store.read(db, [(day * DAY, (day + 1) * DAY) for day in (*older, *days)])
    return replace(records, conditions=conditions, recalled=recalled)


def _chunks(
    db: Database,
    columns: Sequence[str],
    periods: Iterable[tuple[int, int]],
    where: str,
    with_doubts: bool,
) -> Iterator[Readings]:
    names = {number: name for name, number in stations(db).items()}
    strays, ids = list(stray_days(db)), channel_ids(db)
    selected = ", ".join(["time", "station", *columns])
    query = f"SELECT {selected} FROM readings WHERE time >= ? AND time < ? AND {where}"
    rows = (row for period in periods for row in db.execute(query, period))
    while chunk := list(islice(rows, _CHUNK_ROWS)):
        table = np.array(chunk, np.float64)  # NULL becomes NaN
        (times, numbers), counts = table[:, :2].astype(np.int64).T, table[:, 2:]
        if not with_doubts:
            counts[_listed(db, "doubts", times, numbers, ids)] = np.nan
        if (is_stray := np.isin(times // DAY, strays)).any():
            counts[is_stray[:, None] & ~_listed(db, "accepted", times, numbers, ids)] = np.nan
        yield Readings([names[row[1]] for row in chunk], times, counts)


def _listed(db: Database, table: str, times: Array, stations: Array, ids: Sequence[int]) -> Array:
    """Which counts of these readings the table names."""
    query = f"""SELECT time * {_STATION_IDS} + station, channel FROM {table}
        WHERE time BETWEEN ? AND ?"""
    rows = db.execute(query, [int(times.min()), int(times.max())]).fetchall()
    keys, channel = np.array(rows, np.int64).reshape(-1, 2).T
    ours = times * _STATION_IDS + stations
    return np.column_stack([np.isin(ours, keys[channel == id_]) for id_ in ids])
