"""A device's records of a task without dates, imported and taken back as an agent does it."""

from unittest.mock import patch

from sqlite_utils import Migrations

from nightfleet_core.records import imports, sourced
from nightfleet_core.records.fingerprints import Fingerprint
from nightfleet_core.storage.database import open_database, transaction
from nightfleet_core.tables.options import ReadOptions


class Device:
    def __init__(self, task, path=None):
        self.task, self.db = task, open_database(path, task.migrations)

    def ingest(self, path, day=1, is_live=False, **given):
        options, db = ReadOptions(**given), self.db
        now = patch.object(imports, "_now", lambda: f"2026-03-{day:02}T12:00:00+00:00")
        with now, transaction(db):
            if is_live:
                self.last = imports.of_feed(db, "a feed")
            else:
                file = Fingerprint.of(path, options, None)
                self.last = imports.of_new_file(db, file, is_watched=False)
            with imports.opened(db, self.last):
                return (self.task.ingest_live if is_live else self.task.ingest)(db, path, options)

    def undo(self, id_):
        return self._change(sourced.undo, self.task.upkeep.tables(self.db), id_)

    def remove(self, selection):
        return self._change(self.task.upkeep.remove, selection)

    def accept(self, selection):
        return self._change(self.task.upkeep.accept, selection)

    def drop_old(self, keep_days):
        with transaction(self.db):
            return self.task.drop_old(self.db, keep_days)

    def _change(self, change, *arguments):
        with transaction(self.db):
            result = change(self.db, *arguments)
            self.task.upkeep.tidy(self.db)
        return result


def in_format_1(path, name, create_tables):
    """A database that has had a task's first migration and no other."""
    first = Migrations(name)
    first()(create_tables)
    return open_database(path, first)
