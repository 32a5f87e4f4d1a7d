"""Counts a device's sensor rows, renames them, takes them out, and takes in those set aside."""

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import withdraw_alarms
from nightfleet_core.day.tables import has_tables
from nightfleet_core.records import renamings
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.stray_days import BELIEVED, first_to_keep, gap_cautions
from nightfleet_core.records.upkeep import Doubt, Renaming, Selection, Subject, Upkeep
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Array
from nightfleet_tasks.series.records import doubts, renaming, store
from nightfleet_tasks.series.records.machine import DAY, MICRO, NAMELESS

_KEY = "machine, file, time, turn"


class SeriesUpkeep(Upkeep):
    """Doubts, accepts, renames and removes rows. To the commands, a machine is a station."""

    def tables(self, db: Database) -> list[Sourced]:
        return [store.rows(db)]

    def tidy(self, db: Database) -> None:
        store.drop_empty_columns(db)
        db.conn.execute(
            """DELETE FROM accepted WHERE NOT EXISTS (
                SELECT 1 FROM rows WHERE rows.machine = accepted.machine)"""
        )
        if has_tables(db):  # an alarm goes with the rows that raised it
            _drop_scores_without_rows(db)
            began = "(strftime('%s', since) + 0)"
            rows = "SELECT 1 FROM rows WHERE machine = iif(subject = ?, '', subject)"
            withdraw_alarms(
                db,
                f"""NOT EXISTS ({rows} AND file > 0) AND NOT EXISTS ({rows} AND file = 0
                AND time BETWEEN ({began} - {DAY}) * {MICRO} AND ({began} + {DAY}) * {MICRO}
                AND time / {MICRO} + shift - {began} BETWEEN -1 AND 1)""",
                [NAMELESS, NAMELESS],
            )

    def remove(self, db: Database, selection: Selection) -> int:
        """Undated rows go by the day of their import."""
        seconds = f"iif(file, {store.ARRIVAL} * {DAY}, time / {MICRO}.0 + shift)"
        chosen = (
            f"SELECT {_KEY} FROM rows WHERE machine = ?1 AND {seconds} >= ?2 AND {seconds} < ?3"
        )
        return sum(
            store.rows(db).erase(db, f"({_KEY}) IN ({chosen})", [name, *selection.seconds()])
            for name in _machines_in(db, selection)
        )

    def rename(self, db: Database, subject: Subject, old: str, new: str) -> int:
        if subject == "village":
            return super().rename(db, subject, old, new)
        return renaming.rename(db, subject, old, new)

    def renamings(self, db: Database) -> list[Renaming]:
        return renamings.in_force(db)

    def lift_renaming(self, db: Database, subject: Subject, old: str) -> Renaming:
        return renamings.lift(db, subject, old)

    def doubts(self, db: Database) -> list[Doubt]:
        found = [doubt for name in store.machines(db) for doubt in doubts.find(db, name)]
        return sorted(found, key=lambda doubt: doubt.last or "", reverse=True)

    def cautions(self, db: Database) -> list[str]:
        return gap_cautions(_believed_days(db), "sensor rows")

    def accept(self, db: Database, selection: Selection) -> int:
        (start, end), before = selection.seconds(), self._set_aside(db)
        for name in _machines_in(db, selection):
            days = [day for day in doubts.acceptable_days(db, name) if start <= day * DAY < end]
            query = "INSERT OR IGNORE INTO accepted VALUES (?, ?)"
            db.conn.executemany(query, [(name, day) for day in days])
        return before - self._set_aside(db)

    def _set_aside(self, db: Database) -> int:
        return sum(doubt.records for doubt in self.doubts(db))


def holdings(db: Database) -> Holdings:
    days = [*_believed_days(db)[-1:], *_arrival_days(db)[:1]]
    counts = {"rows": store.rows(db).count(db), "machines": len(store.machines(db))}
    return Holdings(counts=counts, newest=doubts.as_date(max(days)) if days else None)


def drop_old(db: Database, keep_days: int) -> int:
    rows, dropped = store.rows(db), 0
    if (first := first_to_keep(_believed_days(db), keep_days)) is not None:
        for name in store.machines(db):
            where = "machine = ? AND file = 0 AND time < ?"
            dropped += rows.erase(db, where, [name, first * DAY * MICRO])
    for day in _arrival_days(db)[keep_days:]:
        chosen = f"SELECT {_KEY} FROM rows WHERE file AND {store.ARRIVAL} = ?1"
        dropped += rows.erase(db, f"({_KEY}) IN ({chosen})", [day])
    if dropped:
        SeriesUpkeep().tidy(db)
    return dropped


def _drop_scores_without_rows(db: Database) -> None:
    """A day that has some guesses left is scored again."""
    gone = f"""FROM guesses WHERE NOT EXISTS (SELECT 1 FROM rows
        WHERE ({_KEY}) = (guesses.machine, guesses.file, guesses.time, guesses.turn))"""
    db.conn.execute(f"DELETE FROM _scores WHERE day IN (SELECT day {gone})")
    db.conn.execute(f"DELETE {gone}")
    if not (scored := db.execute("SELECT DISTINCT day FROM _scores").fetchall()):
        return
    held = set(_arrival_days(db))
    query = f"""SELECT (time / {MICRO} + shift) / {DAY} FROM rows
        WHERE machine = ? AND file = 0 AND time >= ? AND time < ? ORDER BY time {{}} LIMIT 1"""
    for name in store.machines(db):
        for day in store.days_of(db, name)[0].tolist():  # of UTC, which touches two of the site's
            given = [name, day * DAY * MICRO, (day + 1) * DAY * MICRO]
            held.update(db.execute(query.format(way), given).fetchone()[0] for way in ("", "DESC"))
    dates = {str(doubts.as_date(day)) for day in held}
    db.conn.executemany(
        "DELETE FROM _scores WHERE day = ?", [its for its in scored if its[0] not in dates]
    )


def _machines_in(db: Database, selection: Selection) -> list[str]:
    selection.allow("station")
    if selection.station is None:
        return store.machines(db)
    store.check_held(db, selection.station)
    return [selection.station]


def _believed_days(db: Database) -> Array:
    judged = (doubts.judged_days(db, name) for name in store.machines(db))
    days = [its[verdicts == BELIEVED] for its, verdicts in judged]
    return np.unique(np.concatenate([np.empty(0, np.int64), *days]))


def _arrival_days(db: Database) -> list[int]:
    """Of undated rows, the latest import's first, which no wrong clock can change."""
    if all(store.is_dated(db, name) for name in store.machines(db)):
        return []
    query = f"""SELECT {store.ARRIVAL} FROM (
        SELECT origin, max(file) AS file FROM rows WHERE file GROUP BY origin)
        GROUP BY 1 ORDER BY max(file) DESC"""
    return [day for (day,) in db.execute(query)]
