"""The tables of a device's readings, and how those of earlier versions are brought up to date."""

from dataclasses import replace

from sqlite_utils import Database, Migrations

from nightfleet_core.records import renamings
from nightfleet_core.records.origins import adopt_earlier
from nightfleet_tasks.traffic.records import condition_store, kept, store
from nightfleet_tasks.traffic.records.review import review

migrations = Migrations("traffic")


@migrations()
def create_tables(db: Database) -> None:
    for table in (
        "stations (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        # Each channel adds the column `channel_ID` to `readings`.
        "channels (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        # Time comes first, since a forecast reads a few moments of every station.
        "readings (time INTEGER, station INTEGER, PRIMARY KEY (time, station)) WITHOUT ROWID",
        "days (day INTEGER PRIMARY KEY, readings INTEGER NOT NULL, stations INTEGER NOT NULL)",
        "links (one TEXT, other TEXT, PRIMARY KEY (one, other)) WITHOUT ROWID",
    ):
        db.execute(f"CREATE TABLE {table}")


@migrations()
def give_records_a_source(db: Database) -> None:
    adopt_earlier(db, db["readings"].count + db["links"].count)
    store.readings(db).prepare(db)
    replace(store.LINKS, values=()).prepare(db)
    db.execute("CREATE INDEX readings_by_station ON readings (station, time)")
    # A day's `readings` and `stations` now leave out the lone ones.
    db.execute("ALTER TABLE days ADD lone INTEGER NOT NULL DEFAULT 0")
    db.execute("ALTER TABLE days ADD accepted INTEGER NOT NULL DEFAULT 0")
    a_count = "time INTEGER, station INTEGER, channel INTEGER, count REAL"
    for table in (
        f"doubts ({a_count}, reason INTEGER, PRIMARY KEY (time, station, channel))",
        f"accepted ({a_count}, PRIMARY KEY (time, station, channel))",
        # Readings that once stood alone. The feed may since have caught up with their time.
        "once_lone (time INTEGER, station INTEGER, PRIMARY KEY (time, station))",
        "stale (station INTEGER, day INTEGER, PRIMARY KEY (station, day))",  # until the next review
        *renamings.TABLES,
    ):
        db.execute(f"CREATE TABLE {table} WITHOUT ROWID")
    db.execute("CREATE INDEX doubts_by_station ON doubts (station, time)")
    db.execute("CREATE INDEX accepted_by_station ON accepted (station, time)")
    # A count that changes is deleted and inserted again, so these two see every change.
    db.execute(
        f"""CREATE TRIGGER note_new_reading AFTER INSERT ON readings BEGIN
            INSERT INTO stale VALUES (new.station, {store.day_of("new.time")})
            ON CONFLICT DO NOTHING;
        END"""
    )
    db.execute(
        f"""CREATE TRIGGER note_lost_reading AFTER DELETE ON readings BEGIN
            INSERT INTO stale VALUES (old.station, {store.day_of("old.time")})
            ON CONFLICT DO NOTHING;
            DELETE FROM once_lone WHERE time = old.time AND station = old.station;
        END"""
    )
    store.mark_stale(db, "readings")
    review(db)


@migrations()
def keep_running_totals(db: Database) -> None:
    # The last ones that came live, each with the edge of an interval that it stands for, if any.
    db.execute(
        """CREATE TABLE totals (station TEXT, channel TEXT, time INTEGER, total REAL,
            import INTEGER, edge INTEGER, UNIQUE (station, channel, time))"""
    )


@migrations()
def keep_forecasts(db: Database) -> None:
    kept.create_tables(db)


@migrations()
def keep_repeated_hours(db: Database) -> None:
    # Live counts of the hour that comes twice, as they came; and the times that did come twice.
    db.execute(
        """CREATE TABLE passes (station TEXT, time INTEGER, channel TEXT, utc_offset INTEGER,
            count REAL, import INTEGER)"""
    )
    db.execute("CREATE INDEX passes_by_time ON passes (time)")
    db.execute("CREATE TABLE doubled (time INTEGER PRIMARY KEY)")


@migrations()
def keep_conditions(db: Database) -> None:
    condition_store.create_tables(db)


@migrations()
def let_links_be_shared(db: Database) -> None:
    for table in (store.LINKS.table, store.LINKS.versions):
        db.execute(f"ALTER TABLE {table} ADD is_shared INTEGER")
