"""Imports files and messages: all of them go in, or none does."""

import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sqlite_utils import Database

from edge_agent.home.folder import Home
from edge_agent.records import forgetting
from edge_agent.records.changes import numbers_of
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask, find_task
from nightfleet_core.protocol.messages import Plan
from nightfleet_core.records import imports, old_lines, sourced
from nightfleet_core.records.fingerprints import Fingerprint, source_of
from nightfleet_core.records.wording import counted
from nightfleet_core.storage.database import DatabaseRefusal, transaction
from nightfleet_core.storage.faults import is_busy, is_disk_fault
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Ingested
from nightfleet_core.values import Json

log = logging.getLogger(__name__)

NOTHING_IMPORTED = "\nNothing was imported."
_READ_AGAIN = (
    "This file was imported before, and read another way. That import's {} "
    "will not count, unless this one is undone."
)


@dataclass(frozen=True)
class Imported(Ingested):
    """What the import of one file did, and the number of that import."""

    number: int | None = None  # for `agent undo`; a full disk may leave it to `agent imports`


def ingest(
    home: Home, task: str, files: Sequence[Path], options: ReadOptions, *, is_watched: bool = False
) -> list[Imported]:
    """A watched file whose bytes were imported before is passed over, even if that was undone."""
    importer = _Importer(home, task, options)
    return importer.take(files, lambda db, file: importer.file(db, file, is_watched))


def ingest_live(
    home: Home, task: str, files: Sequence[Path], options: ReadOptions, feed: str
) -> list[Imported]:
    """Each file holds one message. A feed's messages of one day are one import."""
    importer = _Importer(home, task, options)
    return importer.take(files, lambda db, file: importer.message(db, file, feed))


class Feeding:
    """Adds a feed's messages in one transaction, in which each goes in or stays out by itself."""

    def __init__(self, importer: "_Importer", db: Database, feed: str) -> None:
        self._importer, self._db, self._feed = importer, db, feed
        self.has_news = False

    def add(
        self, file: Path, changes: Json, is_wanted: Callable[[Ingested], bool] = lambda _: True
    ) -> Ingested | None:
        """`changes` are to the feed's options. If the result is not wanted, it is taken back."""
        run, is_kept = self._db.conn.execute, False
        run("savepoint message")
        try:
            _, result = self._importer.message(self._db, file, self._feed, changes)
            is_kept = is_wanted(result)
        finally:
            if self._db.conn.in_transaction:  # a full disk ends it
                if not is_kept:
                    run("rollback to message")
                run("release message")
        self.has_news |= is_kept and bool(result.added or result.replaced)
        return result if is_kept else None


@contextmanager
def feeding(home: Home, task: str, options: ReadOptions, feed: str) -> Iterator[Feeding]:
    importer = _Importer(home, task, options)
    with importer.writing() as db:
        yield (fed := Feeding(importer, db, feed))
    if fed.has_news:
        with suppress(OSError):  # the records are in all the same
            home.note_import(task)


def raise_own_fault(error: Exception) -> None:
    """If the device is at fault and not what it was given, that must wait and not be refused."""
    if isinstance(error, DatabaseRefusal) or is_disk_fault(error) or is_busy(error):
        raise error


def why_refused(error: Exception) -> str:
    """For a message or a file, which may well meet an error that no reader foresaw."""
    raise_own_fault(error)
    if isinstance(error, Refusal | OSError):
        return str(error)
    log.error("A feed met an error", exc_info=error)
    return "It met an error, which the log shows."


def adopt_files(home: Home, task: str, files: Sequence[Path]) -> None:
    """Learn the bytes of watched files that went in before imports were listed."""
    with home.records(find_task(task)) as db:
        if not any(each.time is None for each in imports.all_imports(db)):
            return
        unknown = [file for file in files if not imports.knows_source(db, source_of(file))]
        found = [_fingerprint(file, ReadOptions(), None) for file in unknown]
        with transaction(db):
            for fingerprint in filter(None, found):
                imports.remember_file(db, imports.EARLIER, fingerprint)


_Taken = tuple[int, Ingested]  # the import's id, and what it did


class _Importer:
    def __init__(self, home: Home, task: str, options: ReadOptions) -> None:
        self._home, self._given = home, options
        self._task: type[AnyTask] = find_task(task)
        self._options = options.with_(timezone=options.timezone or _zone_of_jobs(home, task))

    @contextmanager
    def writing(self) -> Iterator[Database]:
        """One transaction, in which no forgotten household comes back."""
        with self._home.records(self._task) as db:
            forgetting.catch_up(self._home, self._task, db)
            with transaction(db):
                if not imports.is_up_to_date(db):
                    imports.migrations.apply(db)
                yield db
                # An entry may have waited for a village that came only now.
                erased = forgetting.apply_pending(self._home, self._task, db)
            if erased:
                forgetting.leave_no_trace(self._home, self._task, db)

    def take(
        self, files: Sequence[Path], one: Callable[[Database, Path], _Taken]
    ) -> list[Imported]:
        with self.writing() as db:
            try:
                taken = [one(db, file) for file in files]
            except Refusal as refusal:
                raise Refusal(f"{refusal}{NOTHING_IMPORTED}") from refusal
            tokens = [imports.find(db, id_).token for id_, _ in taken]
        numbers: dict[str, int] = {}
        with suppress(OSError, sqlite3.Error, DatabaseRefusal):  # the records are in all the same
            self._home.note_import(self._task.name)
            numbers = numbers_of(self._home, tokens)
        return [
            Imported(**vars(result), number=numbers.get(token))
            for token, (_, result) in zip(tokens, taken, strict=True)
        ]

    def message(self, db: Database, file: Path, feed: str, changes: Json | None = None) -> _Taken:
        def add(db: Database, file: Path, options: ReadOptions) -> Ingested:
            return self._task.ingest_live(db, file, options.with_(**changes or {}))

        return self._fill(db, imports.of_feed(db, feed), file, add)

    def file(self, db: Database, path: Path, is_watched: bool) -> _Taken:
        has_bytes = path.is_file() or (path.is_dir() and self._task.takes_folders)
        file = _fingerprint(path, self._given, self._options.timezone) if has_bytes else None
        if file is None:  # the task says what is wrong with it
            return self._fill(db, imports.begin(db, source_of(path)), path, self._task.ingest)
        same = imports.of_same_file(db, file, in_any_zone=is_watched)
        if same and is_watched:
            return same.id, Ingested("unchanged", 0, 0, ())
        if same and same.stands and same.source == file.source:
            id_ = same.id
        else:
            id_ = imports.of_new_file(db, file, is_watched=is_watched)
        may_leave_out = is_watched and self._task.upkeep.tables(db)
        if may_leave_out and (size := imports.size_taken_back(db, file)):
            return self._new_lines(db, id_, file, size)
        earlier = imports.replace_readings(db, id_, file)
        _, result = self._fill(db, id_, path, self._task.ingest)
        if earlier:
            lapsed = sourced.follow(db, self._task.upkeep.tables(db), earlier).removed
            self._task.upkeep.tidy(db)
            if lapsed:
                result = replace(result, notes=[*result.notes, _READ_AGAIN.format(counted(lapsed))])
        return id_, result

    def _new_lines(self, db: Database, id_: int, file: Fingerprint, old_size: int) -> _Taken:
        def read_old_lines() -> None:
            with self._home.scratch() as scratch:
                old = file.copy_beginning(old_size, Path(scratch))
                try:
                    self._fill(db, id_, old, self._task.ingest)
                except Refusal as refusal:
                    raise Refusal(str(refusal).replace(str(old), str(file.path))) from refusal

        with old_lines.left_out(db, read_old_lines):
            taken = self._fill(db, id_, file.path, self._task.ingest)
        self._task.upkeep.tidy(db)  # of the names that only the old lines have
        return taken

    def _fill(
        self,
        db: Database,
        id_: int,
        file: Path,
        add: Callable[[Database, Path, ReadOptions], Ingested],
    ) -> _Taken:
        with imports.opened(db, id_):
            result = add(db, file, self._options)
        imports.count_added(db, id_, result.added, result.known, result.replaced)
        return id_, result


def _fingerprint(path: Path, given: ReadOptions, zone: str | None) -> Fingerprint | None:
    try:
        return Fingerprint.of(path, given, zone)
    except OSError:
        return None


def _zone_of_jobs(home: Home, task: str) -> str | None:
    """The zone of the first of this task's jobs for which the operator named one."""
    blobs = home.blobs()
    plans = [order.plan for order in home.store().serving().values() if blobs.is_sound(order.plan)]
    briefs = [Plan.model_validate_json(blobs.get(plan)).brief for plan in plans]
    zones = (brief.settings.get("timezone") for brief in briefs if brief.task == task)
    return next(filter(None, zones), None)
