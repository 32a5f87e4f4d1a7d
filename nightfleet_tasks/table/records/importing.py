"""Adds a file's rows to those that are held. A row replaces the one that has its key.

The file first goes into `temp.staged`, since only all of it shows whether its key is one.
"""

import shlex
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sqlite_utils import Database

from nightfleet_core.records.imports import STANDS, Import
from nightfleet_core.records.intake import Intake
from nightfleet_core.tables.column_names import key
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import Ingested
from nightfleet_core.values import Array
from nightfleet_tasks.table.records import store
from nightfleet_tasks.table.records.reading import RowFile
from nightfleet_tasks.table.records.store import Columns, unpacked

_AT_ONCE = 10_000
_MOST_REPEATS = 0.1  # of a file's rows, such as the hour that comes twice in autumn
_MANY_ROWS = 10  # more than anyone corrects one by one

_REPEATED = "key IN (SELECT key FROM staged GROUP BY key HAVING count(*) > 1)"
_MEETING = "FROM staged CROSS JOIN rows USING (key)"


def add(db: Database, columns: Columns, path: Path, options: ReadOptions) -> Ingested:
    intake = Intake(db)
    file = RowFile(path, options, columns, store.named_ids(db))
    if file.keys.unsure and not intake.into.is_live:
        _settle_ids(db, file, intake.into)
    seen, distinct = _stage(db, file)
    if not seen:
        raise file.table.refusal(f"no row has a {columns.target}.")
    file.units.admit(db, intake.into.id, file.first_line)
    if file.keys.is_named:
        _check_named_key(db, file, distinct)
    else:
        _drop_repeated_keys(db, file, distinct)
        if intake.into.is_live:
            _keep_unlike_rows(db, file, columns)
        else:
            _ask_about_unlike_rows(db, file, columns, intake.into)
    file.note_columns(has_key=_count(db, "key NOTNULL") > 0)
    _follow_held_rows(db)
    staged = db.execute(
        f"SELECT key, hash, {columns.mark}, device, numbers FROM staged ORDER BY rowid"
    )
    while rows := staged.fetchmany(_AT_ONCE):
        intake.add(store.ROWS, rows)
    db.conn.execute("DELETE FROM staged")
    if intake.added + intake.replaced + intake.restated < seen:
        file.table.notes.say("Rows that are the same in every column count once.")
    notes = file.table.notes.sentences()
    return Ingested("rows", intake.added, seen - intake.added, notes, intake.replaced)


def _stage(db: Database, file: RowFile) -> tuple[int, int]:
    """Return how many rows the file has, and how many different ones."""
    db.conn.execute(
        """CREATE TEMP TABLE IF NOT EXISTS staged (
            line INTEGER, key INTEGER, hash INTEGER UNIQUE, device TEXT, numbers BLOB)"""
    )
    db.conn.execute("DELETE FROM staged")
    seen, on_repeat = 0, "REPLACE" if file.keys.is_named and file.keys.columns else "IGNORE"
    for rows in file.chunks():
        db.conn.executemany(f"INSERT OR {on_repeat} INTO staged VALUES (?,?,?,?,?)", rows)
        seen += len(rows)
    return seen, _count(db, "1")


def _settle_ids(db: Database, file: RowFile, into: Import) -> None:
    """Ask whether numbers that tell rows apart are ids, or remember that they are."""
    keys, names, telling = file.keys, file.table.names, file.keys.telling_apart()
    if keys.is_named:
        named = [(key(names[at]), into.id) for at in telling if at in keys.columns]
        db.conn.executemany("INSERT OR IGNORE INTO ids VALUES (?, ?)", named)
    elif unknown := [at for at in telling if at not in keys.columns]:
        raise file.table.refusal(
            f"rows with the same {file.table.listed(keys.columns)} differ in "
            f"{file.table.listed(unknown)}. Are those numbers ids, such as a machine's? Then say "
            f"so once with {_key_options(file, [*keys.columns, *unknown])}. If they are "
            f"measurements, keep every row with --column {keys.role}=."
        )


def _key_options(file: RowFile, places: Iterable[int]) -> str:
    choices = (f"{file.keys.role}={file.table.names[at]}" for at in places)
    return " ".join(f"--column {shlex.quote(choice)}" for choice in choices)


def _check_named_key(db: Database, file: RowFile, rows: int) -> None:
    query = (
        "SELECT line FROM staged WHERE key NOTNULL EXCEPT SELECT max(line) FROM staged GROUP BY key"
    )
    overruled = [line for (line,) in db.execute(query)]
    if 2 * len(overruled) >= max(rows, _MANY_ROWS):
        raise file.table.refusal(
            f"{len(overruled):,} of its {rows:,} rows have the same "
            f"{file.table.listed(file.keys.columns)} as a later one, and would be lost. Repeat "
            f"--column {file.keys.role}=NAME for each column that tells the rows apart."
        )
    file.table.notes.at(overruled, "Replaced by a later row with the same key")


def _drop_repeated_keys(db: Database, file: RowFile, rows: int) -> None:
    """Rows of one file that share a guessed key all count. If many do, it is no key."""
    lines = [line for (line,) in db.execute(f"SELECT line FROM staged WHERE {_REPEATED}")]
    if len(lines) > _MOST_REPEATS * rows:
        db.conn.execute("UPDATE staged SET key = NULL")
    elif lines:
        db.conn.execute(f"UPDATE staged SET key = NULL WHERE {_REPEATED}")
        names = file.table.listed(file.keys.columns)
        file.table.notes.at(lines, f"Kept, although another row has the same {names}")


def _ask_about_unlike_rows(db: Database, file: RowFile, columns: Columns, into: Import) -> None:
    """A correction is a few slips mended, or an export that mostly repeats what is held.

    Rows that this file brought before, or that another reading of it did, say nothing.
    """
    origins = (
        "SELECT _origins.id FROM _origins, json_each(imports) JOIN _imports ON _imports.id = value"
    )
    meeting = db.execute(
        f"""SELECT line, staged.numbers, rows.numbers {_MEETING}
        WHERE abs(rows.origin) IN ({origins} WHERE {STANDS})
        AND NOT EXISTS (SELECT 1 FROM rows_versions its WHERE its.hash = staged.hash
            AND +its.origin IN ({origins} WHERE lineage = ?))
        ORDER BY line""",
        [into.lineage],
    )
    repeated, unlike, slips, example = 0, 0, 0, 0
    while found := meeting.fetchmany(_AT_ONCE):
        lines, same, known = _compare(found, columns)
        differing = lines[same < known]
        repeated += int(((same == known) & (known > 0)).sum())
        slips += int(_is_slip(file, same, known).sum())
        unlike, example = unlike + len(differing), example or sum(differing[:1])
    if unlike <= repeated or unlike == slips < _MANY_ROWS:
        return
    role, named = file.keys.role, _key_options(file, file.keys.columns)
    end = ", or name their machine with --station NAME." if file.device is None else "."
    raise file.table.refusal(
        f"{unlike:,} of its rows, from line {example} on, have the "
        f"{file.table.listed(file.keys.columns)} of rows on this device, but other numbers. Are "
        f"they corrections? Then replace the held rows with {named}. If not, keep both with "
        f"--column {role}=" + end
    )


def _keep_unlike_rows(db: Database, file: RowFile, columns: Columns) -> None:
    """Nobody is there to ask about a message, so where it may be news both rows stay."""
    if not file.keys.names_a_moment:  # a day or an id may come with every message
        db.conn.execute("UPDATE staged SET key = NULL WHERE key NOT IN (SELECT key FROM rows)")
    found = db.execute(f"SELECT line, staged.numbers, rows.numbers {_MEETING}").fetchall()
    if found:
        lines, same, known = _compare(found, columns)
        unlike = lines[(same < known) & ~_is_slip(file, same, known)].tolist()
        db.conn.executemany("UPDATE staged SET key = NULL WHERE line = ?", zip(unlike))
        file.table.notes.at(unlike, "Kept beside a row with the same key and other numbers")


def _is_slip(file: RowFile, same: Array, known: Array) -> Array:
    """One number differs, or a quarter of them. Machines side by side share more than chance."""
    wrong = known - same
    is_slight = (wrong > 0) & (same > 0) & (wrong <= np.maximum(1, known // 4))
    return np.asarray(is_slight & (not file.keys.names_only_a_day))


def _compare(found: list[tuple[int, bytes, bytes]], columns: Columns) -> tuple[Array, Array, Array]:
    """For pairs of rows: their line, how many numbers agree, and how many could tell."""
    lines, *packed = zip(*found, strict=True)
    new, old = (unpacked(each, columns)[:, : len(columns.measured)] for each in packed)
    telling = ~np.isnan(new + old) & ((new != 0) | (old != 0))  # idle machines all read zero
    return np.array(lines), (telling & (new == old)).sum(1), telling.sum(1)


def _follow_held_rows(db: Database) -> None:
    """A row that is held under another key, or under none, must not count twice."""
    held = """coalesce((SELECT key FROM rows WHERE hash = staged.hash),
        (SELECT key FROM rows_versions WHERE hash = staged.hash))"""
    moving = db.execute(f"SELECT {held} AS old, key FROM staged WHERE old != key")
    for old, new in moving.fetchall():
        store.give_key(db, old, new)
    db.conn.execute(
        """UPDATE staged SET key = coalesce((SELECT key FROM rows WHERE hash = staged.hash), hash)
        WHERE key ISNULL"""
    )


def _count(db: Database, where: str) -> int:
    return int(db.execute(f"SELECT count(*) FROM staged WHERE {where}").fetchone()[0])
