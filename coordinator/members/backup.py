"""`coordinator backup` and `restore`: one archive with all that a fleet's devices know it by."""

import math
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from coordinator.home import audit
from coordinator.home.database import Store
from coordinator.home.folder import DATABASE_FILE, SETTINGS_FILE, Home
from coordinator.members import carrying, confirmation, lockers, members, old_homes
from nightfleet_core.storage.archive import restoring, writing_archive
from nightfleet_core.storage.database import check_database

SPARE_RELEASES = 10  # skipped by a restore, beside one for each hour since the backup

_RESTORED = "The coordinator was restored from a backup that was made during this night."
_NO_OLD_HOME = (
    "No old folder was found, so only the devices know which households were forgotten since the "
    "backup. On a device that was restored too, forget those again."
)


def back_up(home: Home, target: Path) -> list[str]:
    """Returns what the operator should know."""
    home.store()  # which refuses a database that is missing or damaged
    with writing_archive(home.folder, target) as archive:
        archive.add_files(SETTINGS_FILE, "keys/*")
        copied, blobs = Store(archive.add_databases("*.db") / DATABASE_FILE), home.blobs()
        with copied.db:
            check_database(copied.db)
            releases = [release for release in copied.releases() if not release.withdrawn]
            starts = [blob for job in copied.jobs() for blob in job.blobs()]
        archive.add_blobs(blobs, [*starts, *(blob for each in releases for blob in each.blobs())])
    return [
        f"Release {release.number} of {release.job} lacks a file, so it cannot be served again."
        for release in releases
        if not all(map(blobs.has, release.blobs()))
    ]


def restore(
    source: Path,
    folder: Path,
    now: float,
    old_home: Path | None = None,
    tell: Callable[[str], None] = lambda words: None,
) -> Home:
    """Anyone may have been removed since, so all start switched off.

    Devices may have seen nights and releases since, and no number may mean two things.
    """
    with restoring(source, folder, "coordinator", SETTINGS_FILE) as (draft, made_at):
        home = Home.open(draft)
        store, age = home.store(), max(0.0, now - made_at)
        with store.db:
            check_database(store.db)
            store.save(night.ended("failed", _RESTORED, now) for night in store.open_nights())
            store.db.execute("delete from invites")  # any of them may have been used since
            store.skip_numbers(SPARE_RELEASES + math.ceil(age / 3600), nights=1000 + math.ceil(age))
            members.list_revoked(home, store, members.UNKNOWN)
            confirmation.doubt_everyone(home, store)
            made = datetime.fromtimestamp(made_at).astimezone()
            audit.record(draft, "restored", f"the backup of {made:%Y-%m-%d %H:%M (%z)}")
            if not (found := old_homes.find(home, folder, old_home)):
                tell(_NO_OLD_HOME)
            for old in found:
                taken = carrying.take_back(home, store, old_homes.removals_in(old, home, now))
                tell(f"Removals since the backup that were found in {old}: {len(taken)}.")
                entries = lockers.take_back(home, old_homes.lockers_in(old))
                tell(f"Forgets and readmissions of households that were found there: {entries}.")
                if old_homes.take_newer_keys(old, home):
                    tell(f"The keys were replaced since the backup, so they are those of {old}.")
    return Home.open(folder)
