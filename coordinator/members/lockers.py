"""Keeps each device's sealed list of forgotten households in access.db, and hands it back."""

from collections import Counter
from collections.abc import Iterable

from sqlite_utils import Database, Migrations

from coordinator.home.audit import ACCESS_FILE
from coordinator.home.folder import Home
from coordinator.members import members
from nightfleet_core.protocol.lockers import MAX_LOCKER_BYTES, Contents, Deposit
from nightfleet_core.protocol.removals import PAGE_DOWN_BYTES, digest_of, pages
from nightfleet_core.storage.database import open_database, transaction

migrations = Migrations("lockers")


@migrations()
def create_lockers(db: Database) -> None:
    lockers = db.table("lockers").create({"locker": str, "entry": str, "device": str})
    lockers.create_index(["locker", "entry"], unique=True)
    lockers.create_index(["device"])


def answer(home: Home, asked: Deposit) -> Contents:
    """For any key in force. A locker outlasts a revocation, since its device may join again."""
    device = members.name_in_force(home, members.key_of(asked))
    with open_database(home.folder / ACCESS_FILE, migrations) as db:
        if asked.brings:
            return Contents(is_full=not _add(db, device, asked))
        query = "select entry from lockers where locker = ? order by rowid"
        entries = [entry for (entry,) in db.execute(query, [asked.locker])]
    if digest_of(sorted(entries)) == asked.digest:
        return Contents(is_same=True)
    return Contents(entries=next(pages(entries[asked.start :], PAGE_DOWN_BYTES), ()))


def take_back(home: Home, rows: Iterable[tuple[str, str, str]]) -> int:
    """Keep an old folder's lockers, entries and devices. Return how many entries were new."""
    with open_database(home.folder / ACCESS_FILE, migrations) as db, transaction(db):
        query = "select locker, sum(length(entry)) from lockers group by locker"
        used, taken = Counter[str](dict(db.execute(query).fetchall())), 0
        for locker, entry, device in rows:
            if used[locker] + len(entry) <= MAX_LOCKER_BYTES:  # or its device would refuse it all
                statement = "insert or ignore into lockers values (?, ?, ?)"
                if db.execute(statement, [locker, entry, device]).rowcount:
                    used[locker] += len(entry)
                    taken += 1
    return taken


def _add(db: Database, device: str, asked: Deposit) -> bool:
    """Whether there was room."""
    with transaction(db):
        query = "select total(length(entry)) from lockers where device = ? or locker = ?"
        [used] = db.execute(query, [device, asked.locker]).fetchone()
        if used + sum(map(len, asked.brings)) > MAX_LOCKER_BYTES:
            return False
        rows = [(asked.locker, entry, device) for entry in asked.brings]
        db.conn.executemany("insert or ignore into lockers values (?, ?, ?)", rows)
    return True
