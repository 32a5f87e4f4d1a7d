"""A device's door records in SQLite."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

import numpy as np
from sqlite_utils import Database, Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.records.intake import Intake
from nightfleet_core.records.origins import adopt_earlier
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.values import Array
from nightfleet_tasks.travel.records import bundles, kept
from nightfleet_tasks.travel.records.communities import DAY, EVENT
from nightfleet_tasks.travel.records.reading import Events, Resident

MAX_VILLAGES = 1000
_SORTED_AT_ONCE, _INSERTED_AT_ONCE = 500_000, 10_000
FOREVER = (-719_162, 2_932_897)  # the day numbers of all dates, as a half-open range

# A repeat may say more of an event's direction than the row we have, whichever came first.
EVENTS = Sourced(
    "events", ("time", "resident", "place"), ("access", "leaving"), ("leaving",), time="time"
)
REGISTER = Sourced(
    "register", ("household", "village"), ("gender", "age", "born"), blanks_erase=True
)

migrations = Migrations("travel")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE residents (
            id INTEGER PRIMARY KEY, village TEXT NOT NULL, household TEXT NOT NULL,
            UNIQUE (village, household))"""
    )
    db.execute(
        """CREATE TABLE register (
            household TEXT, village TEXT, gender TEXT, age INTEGER, born INTEGER,
            PRIMARY KEY (household, village)) WITHOUT ROWID"""
    )
    db.execute("CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)")
    db.execute(
        """CREATE TABLE events (
            resident INTEGER, time INTEGER, place INTEGER, access INTEGER, leaving INTEGER,
            PRIMARY KEY (resident, time, place)) WITHOUT ROWID"""
    )
    db.execute("CREATE TABLE forgotten (salt BLOB NOT NULL, hash BLOB PRIMARY KEY) WITHOUT ROWID")
    # `days` spares status messages and predictions a scan of all events.
    db.execute(
        """CREATE TABLE days (
            village TEXT, day INTEGER, events INTEGER, PRIMARY KEY (village, day)) WITHOUT ROWID"""
    )
    # SQLite divides towards zero, so a time before 1970 is first made positive.
    db.execute(
        f"""CREATE TRIGGER count_event AFTER INSERT ON events BEGIN
            INSERT INTO days
            SELECT village, (new.time + {-FOREVER[0] * DAY}) / {DAY} - {-FOREVER[0]}, 1
            FROM residents WHERE id = new.resident
            ON CONFLICT DO UPDATE SET events = events + 1;
        END"""
    )


@migrations()
def give_records_a_source(db: Database) -> None:
    adopt_earlier(db, count_events(db) + db["register"].count)
    EVENTS.prepare(db)
    REGISTER.prepare(db)
    db.execute(
        f"""CREATE TRIGGER uncount_event AFTER DELETE ON events BEGIN
            UPDATE days SET events = events - 1
            WHERE village = (SELECT village FROM residents WHERE id = old.resident)
            AND day = (old.time + {-FOREVER[0] * DAY}) / {DAY} - {-FOREVER[0]};
        END"""
    )
    db.execute(
        """CREATE TABLE accepted (
            village TEXT, day INTEGER, PRIMARY KEY (village, day)) WITHOUT ROWID"""
    )
    # A household is barred in one village or, with NULL, in all; for ever, or `until` a time.
    db.execute("CREATE TABLE barred (salt BLOB NOT NULL, hash BLOB, village TEXT, until INTEGER)")
    db.execute("INSERT INTO barred (salt, hash) SELECT salt, hash FROM forgotten")
    db.execute("DROP TABLE forgotten")


@migrations()
def keep_forecasts(db: Database) -> None:
    kept.create_tables(db)
    db.execute("ALTER TABLE days ADD is_scored INTEGER NOT NULL DEFAULT 0")
    db.execute("DROP TRIGGER count_event")
    db.execute(
        f"""CREATE TRIGGER count_event AFTER INSERT ON events BEGIN
            INSERT INTO days
            SELECT village, (new.time + {-FOREVER[0] * DAY}) / {DAY} - {-FOREVER[0]}, 1, 0
            FROM residents WHERE id = new.resident
            ON CONFLICT DO UPDATE SET events = events + 1, is_scored = 0;
        END"""
    )
    db.execute("DROP TRIGGER uncount_event")
    db.execute(
        f"""CREATE TRIGGER uncount_event AFTER DELETE ON events BEGIN
            UPDATE days SET events = events - 1, is_scored = 0
            WHERE village = (SELECT village FROM residents WHERE id = old.resident)
            AND day = (old.time + {-FOREVER[0] * DAY}) / {DAY} - {-FOREVER[0]};
        END"""
    )


@migrations()
def bundle_days(db: Database) -> None:
    bundles.create_table(db)
    bundles.renew(db)


def add_events(db: Database, chunks: Iterable[Events]) -> Intake:
    intake, open_day = Intake(db), None
    for batch in _in_batches(_numbered(db, chunks)):
        # In the table's order, so that a batch reads and writes each page once.
        order = np.lexsort((batch["place"], batch["time"], batch["resident"]))
        for start in range(0, len(order), _INSERTED_AT_ONCE):
            intake.add(EVENTS, batch[order[start : start + _INSERTED_AT_ONCE]].tolist())
        if intake.into.is_live and len(batch):  # or each message would write its day anew
            open_day = int(batch["time"].max()) // DAY
    intake.note_overlap()
    bundles.renew(db, open_day)
    return intake


def _numbered(db: Database, chunks: Iterable[Events]) -> Iterator[Array]:
    resident_id = cache(partial(_resident_id, db))
    name_id = cache(partial(_name_id, db))
    for chunk in chunks:
        events = np.empty(len(chunk.time), EVENT)
        events["time"], events["leaving"] = chunk.time, chunk.leaving
        events["resident"] = list(map(resident_id, chunk.village, chunk.household))
        events["place"] = list(map(name_id, chunk.place))
        events["access"] = list(map(name_id, chunk.access))
        if len(villages(db)) > MAX_VILLAGES:
            raise Refusal(
                f"The records name more than {MAX_VILLAGES:,} villages, which is the limit. "
                "Nothing was added. Check the village column, or split the file."
            )
        yield events


def _in_batches(chunks: Iterable[Array]) -> Iterator[Array]:
    waiting: list[Array] = []
    for chunk in chunks:
        waiting.append(chunk)
        if sum(map(len, waiting)) >= _SORTED_AT_ONCE:
            batch, waiting = np.concatenate(waiting), []
            yield batch
    if waiting:
        yield np.concatenate(waiting)


def add_register(db: Database, residents: Iterable[Resident]) -> Intake:
    intake = Intake(db)
    rows = ((one.household, one.village, one.gender, one.age, one.born) for one in residents)
    while batch := list(islice(rows, _INSERTED_AT_ONCE)):
        intake.add(REGISTER, batch)
    return intake


def tidy(db: Database) -> None:
    """Drop the days and the residents that no event is left of, and bundle the changed days."""
    db.execute("DELETE FROM days WHERE events = 0")
    db.execute("DELETE FROM accepted WHERE (village, day) NOT IN (SELECT village, day FROM days)")
    db.execute(
        """DELETE FROM residents WHERE NOT EXISTS (SELECT 1 FROM events WHERE resident = id)
        AND id NOT IN (SELECT resident FROM events_versions)"""
    )
    kept.follow_residents(db)
    kept.follow_days(db)
    bundles.renew(db)


def erase_events(db: Database, village: str, start: int, end: int) -> int:
    where = "resident IN (SELECT id FROM residents WHERE village = ?) AND time >= ? AND time < ?"
    kept.erase(db, village, start // DAY, end // DAY)
    return EVENTS.erase(db, where, [village, start, end])


def counts(db: Database) -> dict[str, int]:
    residents, registered = db.execute(
        """SELECT count(*), (SELECT count(*) FROM register) FROM residents
        WHERE EXISTS (SELECT 1 FROM events WHERE resident = id)"""
    ).fetchone()
    return {"events": count_events(db), "residents": residents, "registered": registered}


def count_events(db: Database) -> int:
    return int(db.execute("SELECT total(events) FROM days").fetchone()[0])


def count_residents(db: Database, village: str, days: Sequence[int]) -> int:
    """Those who have an event on one of a few days."""
    on_day = "EXISTS (SELECT 1 FROM events WHERE resident = id AND time >= ? AND time < ?)"
    on_any = " OR ".join([on_day] * len(days)) or "0"
    bounds = [edge * DAY for day in days for edge in (day, day + 1)]
    query = f"SELECT count(*) FROM residents WHERE village = ? AND ({on_any})"
    return int(db.execute(query, [village, *bounds]).fetchone()[0])


def time_span(db: Database) -> tuple[int, int]:
    first, last = db.execute("SELECT min(time), max(time) FROM events").fetchone()
    return first, last


def villages(db: Database) -> list[str]:
    return [row[0] for row in db.execute("SELECT DISTINCT village FROM residents ORDER BY 1")]


def own_village(db: Database) -> str:
    """The village of a record that names none: the device's own, if it has just one."""
    return held[0] if len(held := villages(db)) == 1 else ""


def homes(db: Database, household: str) -> list[str]:
    """The villages in which the records or the register know this household."""
    held = villages(db)
    query = "SELECT 1 FROM residents WHERE village = ? AND household = ?"
    recorded = {village for village in held if db.execute(query, [village, household]).fetchone()}
    rows = db.execute("SELECT village FROM register WHERE household = ?", [household])
    registered = {village for (village,) in rows}
    if found := recorded | registered.intersection(held):
        return sorted(found)
    # One of the two files may name no villages.
    return [village for village in held if "" in registered or (registered and not village)]


def register_cautions(db: Database) -> list[str]:
    """A register that is keyed by other ids than the door's describes nobody."""
    resident, entry, match = db.execute(
        """SELECT (SELECT household FROM residents), (SELECT household FROM register), (
            SELECT 1 FROM register CROSS JOIN residents USING (household)
            WHERE register.village IN (residents.village, '') OR residents.village = '')"""
    ).fetchone()
    if resident is None or entry is None or match:
        return []
    return [
        f'The register matches nobody in the door records: it has ids such as "{entry}", and they '
        f'have "{resident}". Undo the import that has the wrong ones, and name the right columns '
        "with --column household=NAME and --column village=NAME."
    ]


def _resident_id(db: Database, village: str, household: str) -> int:
    key = [village, household]
    db.conn.execute("INSERT OR IGNORE INTO residents (village, household) VALUES (?, ?)", key)
    found = db.execute("SELECT id FROM residents WHERE village = ? AND household = ?", key)
    return int(found.fetchone()[0])


def _name_id(db: Database, name: str) -> int:
    db.conn.execute("INSERT OR IGNORE INTO names (name) VALUES (?)", [name])
    return int(db.execute("SELECT id FROM names WHERE name = ?", [name]).fetchone()[0])
