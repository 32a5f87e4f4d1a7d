"""The forecasts that a device keeps, and how they and its alarms follow changes of the readings."""

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day import alarms, tables
from nightfleet_core.values import Array
from nightfleet_tasks.traffic.records import store
from nightfleet_tasks.traffic.records.clock import DAY

# A row's `numbers` are float32, with these for each step ahead. The last two bound what is
# ordinary at that time of the week, and are NaN while the station has had no day of that kind.
PREDICTION, LOW, HIGH, USUAL, LEAST, MOST = NUMBERS = range(6)

ALL_STATIONS = "all stations"  # the subject of the alarm that none reports


def as_numbers(stored: bytes) -> Array:
    return np.frombuffer(stored, "<f4").reshape(-1, len(NUMBERS))


def create_tables(db: Database) -> None:
    tables.migrations.apply(db)
    db.execute(
        """CREATE TABLE forecasts (
            start INTEGER, station INTEGER, channel INTEGER, seconds INTEGER NOT NULL,
            maker INTEGER NOT NULL, was_asked INTEGER NOT NULL, numbers BLOB NOT NULL,
            PRIMARY KEY (start, station, channel)) WITHOUT ROWID"""
    )
    # The time of a station's newest reading that was forecast, and of its last watched step.
    db.execute(
        """CREATE TABLE followed (
            station INTEGER PRIMARY KEY, forecast INTEGER, watched INTEGER, evidence TEXT)"""
    )
    db.execute("CREATE TABLE unscored (day INTEGER PRIMARY KEY)")
    for name, event, day in (
        ("changed_day", "INSERT ON stale", "new.day"),
        ("new_doubt", "INSERT ON doubts", store.day_of("new.time")),
        ("lost_doubt", "DELETE ON doubts", store.day_of("old.time")),
    ):
        db.execute(
            f"""CREATE TRIGGER score_{name} AFTER {event} BEGIN
                INSERT INTO unscored VALUES ({day}) ON CONFLICT DO NOTHING;
            END"""
        )


def tidy(db: Database) -> None:
    """Drop what is kept of stations and days that are gone, and go back to the newest reading."""
    if db.execute("DELETE FROM followed WHERE station NOT IN (SELECT id FROM stations)").rowcount:
        db.execute("DELETE FROM forecasts WHERE station NOT IN (SELECT id FROM stations)")
    newest = f"""(SELECT max(time) FROM readings
        WHERE readings.station = followed.station AND time < forecast + {DAY})"""
    gone_back = db.execute(
        f"""SELECT name, {newest}, watched FROM followed JOIN stations ON id = station
        WHERE {newest} < watched - 30"""
    ).fetchall()
    db.execute(
        f"""UPDATE followed SET forecast = {newest}, watched = min(watched, {newest}),
        evidence = NULL WHERE coalesce({newest} < forecast, 1)"""
    )
    dated = f"SELECT date(day * {DAY}, 'unixepoch') FROM days"
    db.execute(f"DELETE FROM _scores WHERE day NOT IN ({dated})")
    # A silence starts after the newest reading, and any other alarm at one.
    alarms.withdraw_alarms(
        db,
        """NOT EXISTS (SELECT 1 FROM stations CROSS JOIN readings ON station = stations.id
            WHERE subject IN (name, ?)
            AND time >= iif(kind = 'silent', -1e18, strftime('%s', since) - 30))""",
        [ALL_STATIONS],
    )
    # One station is silent only beside others that report.
    alarms.withdraw_alarms(
        db,
        """kind = 'silent' AND until ISNULL AND subject != ? AND (SELECT count(*) FROM stations) > 1
        AND NOT EXISTS (SELECT 1 FROM stations CROSS JOIN readings ON station = stations.id
            WHERE time >= strftime('%s', since) - 30)""",
        [ALL_STATIONS],
    )
    for station, last, watched in gone_back:
        _take_back_closings(db, station, last + 30, watched)


def _take_back_closings(db: Database, station: str, after: int, watched: int) -> None:
    """The readings that closed them are gone. A silence that still holds is found anew."""
    is_undone = f"strftime('%s', until) + 0 BETWEEN {after + 1:d} AND {watched:d}"
    query = f"SELECT kind, since, text FROM _alarms WHERE subject = ? AND {is_undone}"
    lasting = db.execute(f"{query} AND kind != 'silent' AND NOT is_withdrawn", [station]).fetchall()
    where = f"subject = ? AND ({is_undone} OR kind = 'silent' AND until ISNULL)"
    alarms.withdraw_alarms(db, where, [station])
    for kind, since, text in lasting:
        alarms.raise_alarm(db, station, kind, since, text)


def remove(db: Database, start: int, end: int, station: str | None) -> None:
    """Forecasts are made of readings, and alarms name them, so they go with them."""
    db.execute(
        """DELETE FROM forecasts WHERE start >= ?1 AND start < ?2
        AND (?3 ISNULL OR station = (SELECT id FROM stations WHERE name = ?3))""",
        [start, end, station],
    )
    began = "strftime('%s', since) + 0"
    where = f"{began} >= {start:d} AND {began} < {end:d} AND (?1 ISNULL OR subject = ?1)"
    alarms.withdraw_alarms(db, where, [station])


def drop_before(db: Database, time: int) -> None:
    db.execute("DELETE FROM forecasts WHERE start < ?", [time])
    alarms.withdraw_alarms(db, f"strftime('%s', until) + 0 < {time:d}", [])


def merge(db: Database, column: str, old: int, new: int) -> None:
    """Of two stations or two channels. Where both were forecast, the one that stays holds."""
    db.execute(f"UPDATE OR IGNORE forecasts SET {column} = ? WHERE {column} = ?", [new, old])
    db.execute(f"DELETE FROM forecasts WHERE {column} = ?", [old])
    if column == "station":
        db.execute(
            """INSERT INTO followed (station, forecast, watched)
            SELECT ?1, max(forecast), max(watched) FROM followed WHERE station IN (?1, ?2)
            ON CONFLICT DO UPDATE SET forecast = excluded.forecast, watched = excluded.watched""",
            [new, old],
        )
