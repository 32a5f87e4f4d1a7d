"""A device's alarms. A subject has at most one open, whose opening and closing are told once."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sqlite_utils import Database

from nightfleet_core.day.tables import has_tables

KEPT_ALARMS = 1000  # of the closed ones

_OPENED, _CLOSED = 1, 2  # how much of an alarm has been told


@dataclass(frozen=True)
class Watching:
    """What a task needs, to look for alarms."""

    sensitivity: float  # at 2, half the usual evidence raises an alarm
    clock: float  # seconds since 1970, by a clock that may jump
    run: str = ""  # names this start of the agent; a command, which hears no feed, has none
    uptime: float = 0  # seconds since that start, by a clock that never jumps


class Alarm(NamedTuple):
    """Something that is wrong with one subject, such as a station."""

    subject: str
    kind: str  # such as "low" or "silent"
    since: str  # ISO 8601, on the records' own clock
    until: str | None  # None while it is open
    text: str


_COLUMNS = ", ".join(Alarm._fields)


def open_alarms(db: Database) -> list[Alarm]:
    """The oldest first."""
    return _alarms(db, "until ISNULL ORDER BY since, id")


def closed_alarms(db: Database, most: int = KEPT_ALARMS) -> list[Alarm]:
    """The newest first."""
    return _alarms(db, f"until NOTNULL ORDER BY since DESC, id DESC LIMIT {most:d}")


def _alarms(db: Database, where: str) -> list[Alarm]:
    query = f"SELECT {_COLUMNS} FROM _alarms WHERE NOT is_withdrawn AND {where}"
    return [Alarm(*row) for row in db.execute(query)] if has_tables(db) else []


def raise_alarm(db: Database, subject: str, kind: str, since: str, text: str) -> None:
    """If the subject has one open, that stays open under its own start, and takes these words."""
    db.conn.execute(
        """INSERT INTO _alarms (subject, kind, since, text) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (subject) WHERE until ISNULL DO UPDATE SET kind = ?2, text = ?4""",
        [subject, kind, since, text],
    )


def close_alarm(db: Database, subject: str, until: str) -> None:
    query = "UPDATE _alarms SET until = max(since, ?) WHERE subject = ? AND until ISNULL"
    if db.conn.execute(query, [until, subject]).rowcount:
        db.conn.execute(
            f"""DELETE FROM _alarms WHERE id IN (SELECT id FROM _alarms WHERE until NOTNULL
            ORDER BY id DESC LIMIT -1 OFFSET {KEPT_ALARMS})"""
        )


def withdraw_alarms(db: Database, where: str, given: list[str | None]) -> None:
    """For records that are gone. Whoever heard that one opened still hears that it closed."""
    db.conn.execute(f"DELETE FROM _alarms WHERE told != {_OPENED} AND ({where})", given)
    db.conn.execute(
        f"UPDATE _alarms SET is_withdrawn = 1, until = coalesce(until, since) WHERE {where}", given
    )


def rename_subject(db: Database, old: str, new: str) -> None:
    """An open alarm closes under the old name, and opens under the new unless that has one."""
    was_open = [each for each in open_alarms(db) if each.subject == old]
    withdraw_alarms(db, "subject = ? AND until ISNULL", [old])
    query = f"UPDATE _alarms SET subject = ? WHERE subject = ? AND told != {_OPENED}"
    db.conn.execute(query, [new, old])
    for each in was_open:
        raise_alarm(db, new, each.kind, each.since, each.text)


def untold(db: Database) -> Iterator[tuple[int, Alarm]]:
    """Each opening and closing that is still to be told. It counts as told once the next is asked.

    Each comes with its alarm's number. The caller holds the transaction.
    """
    rows = db.execute(
        f"""SELECT id, told, is_withdrawn, {_COLUMNS} FROM _alarms
        WHERE told < iif(until ISNULL, {_OPENED}, {_CLOSED}) ORDER BY id"""
    )
    for id_, told, is_withdrawn, *fields in rows.fetchall():
        alarm = Alarm(*fields)
        if told < _OPENED:
            yield id_, alarm._replace(until=None)
            db.conn.execute(f"UPDATE _alarms SET told = {_OPENED} WHERE id = ?", [id_])
        if alarm.until is not None:
            why = ", since its records have changed" if is_withdrawn else ""
            yield id_, alarm._replace(text=f"The alarm is over{why}. It said: {alarm.text}")
            db.conn.execute(f"UPDATE _alarms SET told = {_CLOSED} WHERE id = ?", [id_])
        db.conn.execute("DELETE FROM _alarms WHERE id = ? AND is_withdrawn", [id_])
