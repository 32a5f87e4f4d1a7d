"""The imports of one task's database, and the files that they were read from."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import datetime

from sqlite_utils import Database, Migrations

from nightfleet_core.records.fingerprints import Fingerprint

EARLIER = 1  # the import, and the origin, of the records from before imports were listed
EARLIER_RECORDS = "records from before imports were listed"
_MOST_VERSIONS_A_DAY = 24  # of a watched file; further ones make it a live feed

migrations = Migrations("imports")


@migrations()
def create_tables(db: Database) -> None:
    db.execute(
        """CREATE TABLE _imports (
            id INTEGER PRIMARY KEY, token TEXT NOT NULL, source TEXT NOT NULL, time TEXT,
            is_live INTEGER NOT NULL, lineage INTEGER NOT NULL,
            is_mixed INTEGER NOT NULL DEFAULT 0,
            added INTEGER NOT NULL DEFAULT 0, is_undone INTEGER NOT NULL DEFAULT 0,
            repeats INTEGER, shift INTEGER, is_open INTEGER NOT NULL DEFAULT 0)"""
    )
    db.execute("CREATE INDEX _imports_by_source ON _imports (source)")
    db.execute("CREATE INDEX _open_imports ON _imports (id) WHERE is_open")
    db.execute(
        """CREATE TABLE _files (
            import INTEGER NOT NULL, source TEXT NOT NULL, size INTEGER NOT NULL,
            digest TEXT NOT NULL, options TEXT NOT NULL, zone TEXT,
            predates_removal INTEGER NOT NULL DEFAULT 0)"""
    )
    db.execute(
        """CREATE TABLE _read_again (earlier INTEGER, later INTEGER, PRIMARY KEY (earlier, later))
        WITHOUT ROWID"""
    )
    db.execute("CREATE INDEX _files_by_digest ON _files (digest)")
    db.execute("CREATE INDEX _files_by_import ON _files (import)")
    db.execute("CREATE INDEX _files_by_source ON _files (source)")
    db.execute(
        """CREATE TABLE _origins (
            id INTEGER PRIMARY KEY, imports TEXT NOT NULL, rank INTEGER,
            first INTEGER NOT NULL, day TEXT)"""
    )
    db.execute("CREATE INDEX _origins_by_imports ON _origins (imports)")


@migrations()
def count_corrections(db: Database) -> None:
    db.execute("ALTER TABLE _imports ADD replaced INTEGER NOT NULL DEFAULT 0")


def is_up_to_date(db: Database) -> bool:
    return "replaced" in db["_imports"].columns_dict


@dataclass(frozen=True)
class Import:
    """One addition to a device's records: a file, or a day of a live feed."""

    id: int
    token: str  # by which its device numbers it, among the imports of all tasks
    source: str
    time: str | None  # ISO 8601; unknown for `EARLIER_RECORDS`
    is_live: bool
    lineage: int  # the first import of the same file, which may have grown since
    added: int
    is_undone: bool
    repeats: int | None  # an import whose records this one holds again, at other times
    shift: int | None  # by this many seconds
    replaced_by: int | None  # a later import of the same file, read another way

    @property
    def stands(self) -> bool:
        return not self.is_undone and self.replaced_by is None


_SELECT = f"""SELECT {", ".join(field.name for field in fields(Import)[:-1])},
    (SELECT max(later) FROM _read_again JOIN _imports again ON again.id = later
    WHERE earlier = _imports.id AND NOT again.is_undone)
    FROM _imports"""

# `Import.stands`, as a condition on `_imports`.
STANDS = """NOT _imports.is_undone AND NOT EXISTS (
    SELECT 1 FROM _read_again JOIN _imports again ON again.id = later
    WHERE earlier = _imports.id AND NOT again.is_undone)"""


def scratch(of_task: Migrations) -> Database:
    """An empty database that SQLite spills to disk as it grows, and deletes when it is closed."""
    db = Database(sqlite3.connect(""), execute_plugins=False)
    of_task.apply(db)
    migrations.apply(db)
    return db


def all_imports(db: Database) -> list[Import]:
    """Oldest first, with those that were undone."""
    if not db["_imports"].exists():  # a user's task gets the table with its next import
        return []
    return [Import(*row) for row in db.execute(f"{_SELECT} ORDER BY id")]


def find(db: Database, id_: int) -> Import:
    return Import(*db.execute(f"{_SELECT} WHERE id = ?", [id_]).fetchone())


def begin(db: Database, source: str, *, is_live: bool = False, lineage: int | None = None) -> int:
    [id_] = db.execute("SELECT coalesce(max(id), 0) + 1 FROM _imports").fetchone()
    time = None if source == EARLIER_RECORDS else _now()
    db.conn.execute(
        "INSERT INTO _imports (id, token, source, time, is_live, lineage) VALUES (?,?,?,?,?,?)",
        (id_, secrets.token_hex(8), source, time, is_live, lineage or id_),
    )
    return int(id_)


@contextmanager
def opened(db: Database, id_: int) -> Iterator[None]:
    """What a task adds inside this block belongs to that import. An error must end in rollback."""
    db.conn.execute("UPDATE _imports SET is_open = 1 WHERE id = ?", [id_])
    yield
    db.conn.execute("UPDATE _imports SET is_open = 0 WHERE id = ?", [id_])


def current(db: Database) -> Import:
    """The open import. Without one, as in the scratch database of `inspect`, a new one begins."""
    row = db.execute("SELECT id FROM _imports WHERE is_open").fetchone()
    return find(db, row[0] if row else begin(db, "a program"))


def count_added(db: Database, id_: int, added: int, known: int = 0, replaced: int = 0) -> None:
    """A file that brings removed records back does not count more than it has."""
    for column, count in (("added", added), ("replaced", replaced)):
        db.conn.execute(
            f"""UPDATE _imports SET {column} = iif(is_live OR is_mixed, {column} + :count,
                max({column}, min({column} + :count, :size))) WHERE id = :id""",
            {"count": count, "size": added + known, "id": id_},
        )


def corrections(db: Database) -> dict[int, int]:
    """By import, how many known records it gave other values."""
    return dict(db.execute("SELECT id, replaced FROM _imports")) if is_up_to_date(db) else {}


def of_feed(db: Database, source: str) -> int:
    """Today's import of a live feed."""
    today = [each for each in _of_today(db, source) if each.is_live and each.stands]
    return today[-1].id if today else begin(db, source, is_live=True)


def of_same_file(db: Database, file: Fingerprint, *, in_any_zone: bool) -> Import | None:
    """The last import of these very bytes under these options, even if it was undone."""
    row = db.execute(
        """SELECT max(import) FROM _files JOIN _imports ON id = import WHERE digest = :digest
        AND (options = :options AND (zone IS :zone OR :any) OR time IS NULL AND :any)""",
        {"digest": file.digest, "options": file.options, "zone": file.zone, "any": in_any_zone},
    ).fetchone()
    return row[0] and find(db, row[0])


def of_new_file(db: Database, file: Fingerprint, *, is_watched: bool) -> int:
    """The import to which a file that is new, changed or read another way belongs.

    A file that was imported before, and at most grew since, continues that import's lineage. So
    its old lines do not overrule the corrections that came in between.
    """
    last = db.execute(
        """SELECT import, size, digest, options, zone, rowid FROM _files WHERE source = ?
        ORDER BY rowid DESC LIMIT 1""",
        [file.source],
    ).fetchone()
    grown = find(db, last[0]) if last and last[2] in file.beginnings([last[1]]) else None
    today = _of_today(db, file.source) if is_watched and last else []
    is_read_alike = last and last[3:5] == (file.options, file.zone)
    if today and today[-1].stands and is_read_alike and last[2] != file.digest:
        has_grown = grown == today[-1]
        if has_grown or len(today) >= _MOST_VERSIONS_A_DAY:
            query = "DELETE FROM _files WHERE rowid = ? AND NOT predates_removal"
            db.conn.execute(query, [last[5]])
            if not has_grown:
                db.conn.execute("UPDATE _imports SET is_mixed = 1 WHERE id = ?", [today[-1].id])
            return remember_file(db, today[-1].id, file)
    [same] = db.execute("SELECT max(import) FROM _files WHERE digest = ?", [file.digest]).fetchone()
    earlier = find(db, same) if same else grown
    id_ = begin(db, file.source, lineage=earlier.lineage if earlier else None)
    return remember_file(db, id_, file)


def remember_file(db: Database, id_: int, file: Fingerprint) -> int:
    db.conn.execute(
        "INSERT INTO _files (import, source, size, digest, options, zone) VALUES (?,?,?,?,?,?)",
        (id_, file.source, file.size, file.digest, file.options, file.zone),
    )
    return id_


def replace_readings(db: Database, id_: int, file: Fingerprint) -> list[int]:
    """Put this import in place of those that read its file, or its beginning, another way.

    Only an import that holds that file and no more can give way. Return those that do.
    """
    others = db.execute(
        """SELECT import, size, digest, _files.source, options
        FROM _files JOIN _imports ON id = import
        WHERE id < :id AND (_files.source = :source OR digest = :digest)
        AND NOT (options = :options AND zone IS :zone)
        AND NOT is_undone AND NOT is_mixed AND time NOTNULL
        AND _files.rowid = (SELECT max(rowid) FROM _files its WHERE its.import = id)""",
        {"id": id_, "source": file.source, **vars(file)},
    ).fetchall()
    held = file.beginnings(size for _, size, *_ in others)
    earlier = [
        other
        for other, _, digest, source, options in others
        if digest in held and file.reads_same_part(source, options)
    ]
    query = "INSERT OR IGNORE INTO _read_again VALUES (?, ?)"
    db.conn.executemany(query, [(other, id_) for other in earlier])
    return earlier


def note_removal(db: Database) -> None:
    """Any file that was imported so far may hold records that are now removed."""
    if db["_files"].exists():
        db.conn.execute("UPDATE _files SET predates_removal = 1")


def size_taken_back(db: Database, file: Fingerprint) -> int:
    """How many of this file's first bytes were imported before an undo of them, or a removal."""
    known = db.execute(
        """SELECT size, digest, import FROM _files JOIN _imports ON id = import
        WHERE (is_undone OR predates_removal) AND (options = ? OR time IS NULL) AND size < ?""",
        [file.options, file.size],
    ).fetchall()
    held = file.beginnings(size for size, _, _ in known)
    found = ((size, find(db, id_)) for size, digest, id_ in known if digest in held)
    return max((size for size, each in found if each.is_undone or each.stands), default=0)


def knows_source(db: Database, source: str) -> bool:
    return bool(db.execute("SELECT 1 FROM _files WHERE source = ? LIMIT 1", [source]).fetchone())


def replaced_by(db: Database, id_: int) -> list[int]:
    """The imports that read the same file before this one did."""
    query = """SELECT id FROM _read_again JOIN _imports ON id = earlier
        WHERE later = ? AND NOT is_undone"""
    return [row[0] for row in db.execute(query, [id_])]


def overlaps(db: Database) -> list[tuple[Import, Import]]:
    """Each standing import that repeats another's records at other times, after that other."""
    if not db["_imports"].exists():
        return []
    later = [Import(*row) for row in db.execute(f"{_SELECT} WHERE repeats NOTNULL")]
    pairs = [(find(db, each.repeats), each) for each in later if each.repeats]
    return [(first, second) for first, second in pairs if first.stands and second.stands]


def overlap_cautions(db: Database) -> list[str]:
    return [
        f"{second.source} holds {'records of ' if first.time else ''}{first.source} again, "
        f"{abs(shift) / 3600:g} hours {'later' if shift > 0 else 'earlier'}, as a wrong time zone "
        "would give. Both count until the wrong one is taken back: see "
        "`nightfleet agent imports` and `agent undo`."
        for first, second in overlaps(db)[:3]
        if (shift := second.shift)
    ]


def _of_today(db: Database, source: str) -> list[Import]:
    query = f"{_SELECT} WHERE source = ? AND substr(time, 1, 10) = ? ORDER BY id"
    return [Import(*row) for row in db.execute(query, [source, _now()[:10]])]


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
