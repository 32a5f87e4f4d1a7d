"""Takes readings out again, renames them, and takes in those that were set aside."""

import shlex
from collections.abc import Collection

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import rename_subject
from nightfleet_core.errors import Refusal
from nightfleet_core.records import renamings
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.stray_days import first_to_keep, gap_cautions
from nightfleet_core.records.upkeep import Doubt, Renaming, Selection, Subject, Upkeep
from nightfleet_core.records.wording import counted
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.traffic.records import doubts, kept, store
from nightfleet_tasks.traffic.records.clock import DAY, as_date
from nightfleet_tasks.traffic.records.condition_store import CONDITIONS
from nightfleet_tasks.traffic.records.review import review
from nightfleet_tasks.traffic.records.series import natural_order

_READINGS = "readings", "readings_versions"
_AS_THEY_CAME = "totals", "passes"  # live numbers, from which readings are made
_HAS_ENDED = """time < ?1 AND (time, station, name) NOT IN (
    SELECT time, station, name FROM conditions WHERE time < ?1 AND until > ?1)"""


class TrafficUpkeep(Upkeep):
    """Doubts, accepts, renames and removes a device's readings."""

    def tables(self, db: Database) -> list[Sourced]:
        return [store.readings(db), store.LINKS, CONDITIONS]

    def tidy(self, db: Database) -> None:
        """Also drops the stations and the channels that no reading is left of."""
        review(db)
        for table in _AS_THEY_CAME:
            db.execute(
                f"DELETE FROM {table} WHERE import IN (SELECT id FROM _imports WHERE is_undone)"
            )
        db.execute(
            """DELETE FROM stations WHERE NOT EXISTS (SELECT 1 FROM readings WHERE station = id)
            AND id NOT IN (SELECT station FROM readings_versions)"""
        )
        for column in store.channels(db).values():
            uses = " UNION ALL ".join(
                f"SELECT 1 FROM {of} WHERE {column} NOTNULL" for of in _READINGS
            )
            if not db.execute(f"{uses} LIMIT 1").fetchone():
                _drop_channel(db, column)
        kept.tidy(db)

    def remove(self, db: Database, selection: Selection) -> int:
        """A whole station takes its links with it. A condition goes by its first day."""
        removed = store.readings(db).erase(db, *_selecting(db, selection))
        chosen = "time >= ? AND time < ? AND station = coalesce(?, station)"
        for table in _AS_THEY_CAME:
            db.execute(
                f"DELETE FROM {table} WHERE {chosen}", [*selection.seconds(), selection.station]
            )
        removed += CONDITIONS.erase(db, chosen, [*selection.seconds(), selection.station])
        kept.remove(db, *selection.seconds(), selection.station)
        if not (selection.first or selection.last):
            removed += store.LINKS.erase(db, "?1 ISNULL OR ?1 IN (one, other)", [selection.station])
        return removed

    def rename(self, db: Database, subject: Subject, old: str, new: str) -> int:
        """A name that the device holds already takes in the other's readings, if they agree."""
        if subject == "village":
            return super().rename(db, subject, old, new)
        old, new = renamings.checked_names(subject, old, new)
        is_held = new in (store.stations if subject == "station" else store.channels)(db)
        renamed = (_rename_station if subject == "station" else _rename_channel)(db, old, new)
        renamings.redirect(db, subject, old, new, is_held)
        for table in _AS_THEY_CAME:
            db.execute(
                f"UPDATE OR IGNORE {table} SET {subject} = ? WHERE {subject} = ?", [new, old]
            )
        return renamed

    def renamings(self, db: Database) -> list[Renaming]:
        return renamings.in_force(db)

    def lift_renaming(self, db: Database, subject: Subject, old: str) -> Renaming:
        return renamings.lift(db, subject, old)

    def doubts(self, db: Database) -> list[Doubt]:
        return doubts.find(db)

    def cautions(self, db: Database) -> list[str]:
        return gap_cautions(np.fromiter(store.tallies(db), int), "readings")

    def accept(self, db: Database, selection: Selection) -> int:
        where, given = _selecting(db, selection)
        given[1] = int(min(given[1], store.end_of_present(db)))
        strays = ", ".join(map(str, store.stray_days(db)))
        db.execute(
            f"""CREATE TEMP TABLE chosen AS
            SELECT time, station FROM doubts WHERE {where} UNION
            SELECT time, station FROM readings
            WHERE {where} AND {store.day_of("time")} IN ({strays}) AND NOT EXISTS (
                SELECT 1 FROM accepted its
                WHERE its.time = readings.time AND its.station = readings.station)""",
            given,
        )
        for id_, column in zip(store.channel_ids(db), store.channels(db).values(), strict=True):
            db.execute(
                f"""INSERT OR REPLACE INTO accepted SELECT time, station, {id_}, {column}
                FROM temp.chosen JOIN readings USING (time, station) WHERE {column} NOTNULL"""
            )
        store.mark_stale(db, "temp.chosen")
        [accepted] = db.execute("SELECT count(*) FROM temp.chosen").fetchone()
        db.execute("DROP TABLE temp.chosen")
        return int(accepted)


def drop_old(db: Database, keep_days: int) -> int:
    days = np.fromiter(store.tallies(db), int)
    if (first := first_to_keep(days, keep_days)) is None:
        return 0
    end = int(days[days < first][-1]) + 1
    dropped = store.readings(db).erase(db, "time < ?", [end * DAY])
    for table in (*_AS_THEY_CAME, "doubled"):
        db.execute(f"DELETE FROM {table} WHERE time < ?", [end * DAY])
    CONDITIONS.erase(db, _HAS_ENDED, [end * DAY])
    kept.drop_before(db, end * DAY)
    TrafficUpkeep().tidy(db)
    return dropped


def _selecting(db: Database, selection: Selection) -> tuple[str, list[int]]:
    selection.allow("station")
    if selection.station is None:
        return "time >= ?1 AND time < ?2", [*selection.seconds()]
    ids = store.stations(db)
    _check_held("station", selection.station, ids)
    given = [*selection.seconds(), ids[selection.station]]
    return "time >= ?1 AND time < ?2 AND station = ?3", given


def _check_held(subject: Subject, name: str, held: Collection[str]) -> None:
    if name not in held:
        others = listed(sorted(held, key=natural_order)) or "none"
        raise Refusal(
            f"This device has no {subject} {quoted(name)}. It has {others}. Nothing changed."
        )


def _rename_station(db: Database, old: str, new: str) -> int:
    _check_held("station", old, ids := store.stations(db))
    readings = store.readings(db)
    renamed = readings.count(db, f"station = {ids[old]}")
    if new in ids:
        _refuse_unlike_stations(db, old, new)
        readings.move(db, "station", ids[old], ids[new])
        kept.merge(db, "station", ids[old], ids[new])
        db.execute(
            "UPDATE OR IGNORE accepted SET station = ? WHERE station = ?", [ids[new], ids[old]]
        )
    else:
        db.execute("UPDATE stations SET name = ? WHERE name = ?", [new, old])
    rename_subject(db, old, new)
    CONDITIONS.move(db, "station", old, new)

    store.LINKS.keep_versions(db, "? IN (one, other)", [(old,)])
    db.execute("DELETE FROM links WHERE ? IN (one, other)", [old])
    ends = "iif(one = ?1, ?2, one), iif(other = ?1, ?2, other)"
    db.execute(
        f"""UPDATE links_versions SET (one, other) = (min({ends}), max({ends}))
        WHERE ?1 IN (one, other)""",
        [old, new],
    )
    db.execute("DELETE FROM links_versions WHERE one = other")
    store.LINKS.settle(db, "? IN (one, other)", [(new,)])
    return renamed


def _refuse_unlike_stations(db: Database, old: str, new: str) -> None:
    ids = store.stations(db)
    differ = " OR ".join(f"one.{each} != other.{each}" for each in store.channels(db).values())
    size, first, last = db.execute(
        f"""SELECT count(*), min(time), max(time) FROM readings one JOIN readings other USING (time)
        WHERE one.station = ? AND other.station = ? AND ({differ})""",
        [ids[old], ids[new]],
    ).fetchone()
    if size:
        first, last = as_date(first // DAY), as_date(last // DAY)
        raise Refusal(
            f"The stations {quoted(old)} and {quoted(new)} have different counts in "
            f"{counted(size, 'readings')} of the same time, and a merge would lose one of each. "
            "Nothing changed. If they are two counters, choose a name that is free. If they are "
            "one, first remove those days from the name that has them wrong, as in:\n"
            f"  nightfleet agent remove traffic --station {shlex.quote(old)} "
            f"--from {shlex.quote(str(first))} --to {shlex.quote(str(last))}"
        )


def _refuse_unlike_channels(db: Database, old: str, new: str) -> None:
    """Replaced versions count too, since an undo would bring them back."""
    columns = store.channels(db)
    unlike = " UNION ".join(
        f"SELECT time, station FROM {table} WHERE {columns[old]} != {columns[new]}"
        for table in _READINGS
    )
    [(size, first, last)] = db.execute(f"SELECT count(*), min(time), max(time) FROM ({unlike})")
    if size:
        raise Refusal(
            f"The channels {quoted(old)} and {quoted(new)} have different counts in "
            f"{counted(size, 'readings')} from {as_date(first // DAY)} to {as_date(last // DAY)}, "
            "and a merge would lose one of each. Nothing changed. If they count different things, "
            "choose a name that is free. If one is wrong, take its import back with `nightfleet "
            "agent undo`, and import only the right one with --column count=NAME."
        )


def _rename_channel(db: Database, old: str, new: str) -> int:
    _check_held("channel", old, columns := store.channels(db))
    readings = store.readings(db)
    renamed = readings.count(db, f"{columns[old]} NOTNULL")
    if new not in columns:
        db.execute("UPDATE channels SET name = ? WHERE name = ?", [new, old])
        return renamed
    _refuse_unlike_channels(db, old, new)
    gone, stays = columns[old], columns[new]
    for table in _READINGS:
        db.execute(f"UPDATE {table} SET {stays} = {gone} WHERE {stays} ISNULL AND {gone} NOTNULL")
    ids = dict(zip(columns, store.channel_ids(db), strict=True))
    db.execute("UPDATE OR IGNORE accepted SET channel = ? WHERE channel = ?", [ids[new], ids[old]])
    kept.merge(db, "channel", ids[old], ids[new])
    _drop_channel(db, gone)
    store.readings(db).settle(
        db, "(time, station) IN (SELECT time, station FROM readings_versions)"
    )
    store.mark_stale(db, "readings")
    return renamed


def _drop_channel(db: Database, column: str) -> None:
    for table in _READINGS:
        db.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
    for table, id_ in (
        *((of, "channel") for of in ("doubts", "accepted", "forecasts")),
        ("channels", "id"),
    ):
        db.execute(f"DELETE FROM {table} WHERE 'channel_' || {id_} = ?", [column])
