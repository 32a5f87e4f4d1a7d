"""Records without a time of their own, such as images, go by the day of their first import."""

from sqlite_utils import Database

from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.upkeep import Selection, Upkeep
from nightfleet_core.terms import Holdings


class ArrivalUpkeep(Upkeep):
    """Gives `agent undo` and `agent remove` to a task with one table of undated records."""

    def __init__(self, held: Sourced) -> None:
        self._held = held

    def tables(self, db: Database) -> list[Sourced]:
        return [self._held]

    def remove(self, db: Database, selection: Selection) -> int:
        selection.allow()
        days: list[object] = [str(selection.first or "0"), str(selection.last or "9")]
        return _erase(db, self._held, "_origins.day BETWEEN ?1 AND ?2", days)


def with_arrival(held: Sourced) -> str:
    """A join that gives each row its `day`, and as `first` its place in the order of imports."""
    return f"{held.table} JOIN _origins ON _origins.id = abs({held.table}.origin)"


def newest_day(db: Database, held: Sourced, where: str = "1") -> str | None:
    [day] = db.execute(
        f"SELECT max(_origins.day) FROM {with_arrival(held)} WHERE {where}"
    ).fetchone()
    return day and str(day)


def holdings(db: Database, held: Sourced, where: str) -> Holdings:
    """The count of these records under their table's name, and the day of the newest."""
    return Holdings(counts={held.table: held.count(db, where)}, newest=newest_day(db, held, where))


def count_days(db: Database, held: Sourced) -> int:
    query = f"SELECT count(DISTINCT _origins.day) FROM {with_arrival(held)}"
    return int(db.execute(query).fetchone()[0])


def drop_old(db: Database, held: Sourced, keep_days: int) -> int:
    """By the order of imports, which no wrong clock can change."""
    query = f"""SELECT max(first) FROM {with_arrival(held)}
        GROUP BY _origins.day ORDER BY 1 DESC LIMIT 1 OFFSET ?"""
    last = db.execute(query, [keep_days]).fetchone()
    return _erase(db, held, "first <= ?1", [last[0]]) if last else 0


def _erase(db: Database, held: Sourced, where: str, given: list[object]) -> int:
    key = ", ".join(held.key)
    return held.erase(
        db, f"({key}) IN (SELECT {key} FROM {with_arrival(held)} WHERE {where})", given
    )
