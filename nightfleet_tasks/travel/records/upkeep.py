"""Takes door records out again, and takes in those that were set aside."""

from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records.sourced import Sourced
from nightfleet_core.records.stray_days import APART, first_to_keep, gap_cautions
from nightfleet_core.records.upkeep import Doubt, Selection, Upkeep
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.travel.records import forgetting, loading, store
from nightfleet_tasks.travel.records.communities import DAY

_RECENT_DAYS = 7


class TravelUpkeep(Upkeep):
    """Doubts, accepts and removes door records, and readmits forgotten households."""

    def tables(self, db: Database) -> list[Sourced]:
        return [store.EVENTS, store.REGISTER]

    def tidy(self, db: Database) -> None:
        store.tidy(db)

    def remove(self, db: Database, selection: Selection) -> int:
        """A whole village takes its entries of the register with it."""
        removed = 0
        for village in _villages(db, selection):
            removed += store.erase_events(db, village, *selection.seconds())
            if not (selection.first or selection.last):
                removed += store.REGISTER.erase(db, "village = ?", [village])
        return removed

    def doubts(self, db: Database) -> list[Doubt]:
        found = [each for village in store.villages(db) for each in loading.of_village(db, village)]
        return sorted(found, key=lambda doubt: doubt.last or "", reverse=True)

    def cautions(self, db: Database) -> list[str]:
        cautions = store.register_cautions(db)
        for village in store.villages(db):
            where = f" of the village {quoted(village)}" if village else ""
            cautions += gap_cautions(loading.believed_days(db, village)[0], f"door records{where}")
        return cautions

    def recent_crowd(self, db: Database) -> int:
        """The residents of the newest week, since the newest date tells of them alone."""
        believed = {
            village: loading.believed_days(db, village)[0] for village in store.villages(db)
        }
        newest = max((int(days[-1]) for days in believed.values() if days.size), default=0)
        return sum(
            store.count_residents(db, village, days[days > newest - _RECENT_DAYS].tolist())
            for village, days in believed.items()
        )

    def accept(self, db: Database, selection: Selection) -> int:
        (start, end), accepted = selection.seconds(), 0
        for village in _villages(db, selection):
            days, events, verdicts = loading.judged_days(db, village)
            chosen = (verdicts == APART) & (days * DAY >= start) & (days * DAY < end)
            rows = [(village, day) for day in days[chosen].tolist()]
            db.conn.executemany("INSERT INTO accepted VALUES (?, ?)", rows)
            accepted += int(events[chosen].sum())
        return accepted

    def holds(self, db: Database, household: str, village: str) -> bool:
        return village in store.homes(db, household)

    ids_of = staticmethod(forgetting.ids_of)
    villages_alike = staticmethod(forgetting.villages_alike)
    count_before = staticmethod(forgetting.count_before)
    village_of_forgotten = staticmethod(forgetting.village_of_forgotten)
    readmit = staticmethod(forgetting.readmit)


def drop_old(db: Database, keep_days: int) -> int:
    dropped = 0
    for village in store.villages(db):
        days, _ = loading.believed_days(db, village)
        if (first := first_to_keep(days, keep_days)) is not None:
            dropped += store.erase_events(db, village, store.FOREVER[0] * DAY, first * DAY)
    store.tidy(db)
    return dropped


def _villages(db: Database, selection: Selection) -> list[str]:
    selection.allow("village")
    registered = (village for (village,) in db.execute("SELECT DISTINCT village FROM register"))
    held = sorted({*store.villages(db), *registered})
    if selection.village is None:
        return held
    if selection.village not in held:
        raise Refusal(
            f"This device has no village {quoted(selection.village)}. It has "
            f"{listed(filter(None, held)) or 'none'}. Nothing changed."
        )
    return [selection.village]
