"""`coordinator backup` and `restore`: one archive with all that a fleet's devices know it by."""

import math
from pathlib import Path

from coordinator.home import DATABASE_FILE, SETTINGS_FILE, Home
from coordinator.store import Store
from nightfleet_core.storage.archive import restoring, writing_archive
from nightfleet_core.storage.database import check_database

SPARE_RELEASES = 10  # skipped by a restore, beside one for each hour since the backup

_RESTORED = "The coordinator was restored from a backup that was made during this night."


def back_up(home: Home, target: Path) -> list[str]:
    """Returns what the operator should know."""
    home.store()  # which refuses a database that is missing or damaged
    with writing_archive(home.folder, target) as archive:
        archive.add_files(SETTINGS_FILE, "keys/*")
        copied, blobs = Store(archive.add_databases("*.db") / DATABASE_FILE), home.blobs()
        with copied.db:
            check_database(copied.db)
            releases = [release for release in copied.releases() if not release.withdrawn]
        archive.add_blobs(blobs, (blob for release in releases for blob in release.blobs()))
    return [
        f"Release {release.number} of {release.job} lacks a file, so it cannot be served again."
        for release in releases
        if not all(map(blobs.has, release.blobs()))
    ]


def restore(source: Path, folder: Path, now: float) -> Home:
    """Devices may have seen nights and releases since, and no number may mean two things."""
    with restoring(source, folder, "coordinator", SETTINGS_FILE) as (draft, made_at):
        store, age = Home.open(draft).store(), max(0.0, now - made_at)
        with store.db:
            check_database(store.db)
            store.save(night.ended("failed", _RESTORED, now) for night in store.open_nights())
            store.db.execute("delete from invites")  # any of them may have been used since
            store.skip_numbers(SPARE_RELEASES + math.ceil(age / 3600), nights=1000 + math.ceil(age))
    return Home.open(folder)
