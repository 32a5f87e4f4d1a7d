"""The forecasts that a device keeps, and how they follow changes of the door records."""

from sqlite_utils import Database

from nightfleet_core.day import tables
from nightfleet_tasks.travel.records.communities import DAY


def create_tables(db: Database) -> None:
    tables.migrations.apply(db)
    # A provisional day is forecast again, if the release in service has not seen it.
    db.execute(
        """CREATE TABLE forecast_days (
            village TEXT, day INTEGER, maker INTEGER NOT NULL, settings TEXT NOT NULL,
            is_provisional INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (village, day)) WITHOUT ROWID"""
    )
    db.execute(
        """CREATE TABLE forecasts (
            day INTEGER, resident INTEGER, numbers BLOB NOT NULL,
            PRIMARY KEY (day, resident)) WITHOUT ROWID"""
    )


def follow_residents(db: Database) -> None:
    """Nothing stays of a resident who is gone, and the days are scored as if they never were."""
    if db.execute(
        "DELETE FROM forecasts WHERE resident NOT IN (SELECT id FROM residents)"
    ).rowcount:
        db.execute(
            """UPDATE days SET is_scored = 0
            WHERE (village, day) IN (SELECT village, day FROM forecast_days)"""
        )
    db.execute("DELETE FROM forecast_days WHERE village NOT IN (SELECT village FROM residents)")


def follow_days(db: Database) -> None:
    """A day whose records are gone has no score, and may come again."""
    db.execute(
        f"""DELETE FROM _scores WHERE (part, day) NOT IN (
            SELECT village, date(day * {DAY}, 'unixepoch') FROM days)"""
    )
    db.execute(
        """UPDATE forecast_days SET is_provisional = 1
        WHERE (village, day) NOT IN (SELECT village, day FROM days)"""
    )


def erase(db: Database, village: str, first: int, stop: int) -> None:
    """The forecasts for a half-open range of days."""
    days, given = "day >= ?2 AND day < ?3", [village, first, stop]
    if db.execute(f"DELETE FROM forecast_days WHERE village = ?1 AND {days}", given).rowcount:
        theirs = "+resident IN (SELECT id FROM residents WHERE village = ?1)"
        db.execute(f"DELETE FROM forecasts WHERE {days} AND {theirs}", given)
