"""Gives a machine or a column another name, in the stored rows and in those of later files."""

import shlex
from dataclasses import replace

import numpy as np
from sqlite_utils import Database

from nightfleet_core.day.alarms import rename_subject
from nightfleet_core.day.tables import has_tables
from nightfleet_core.errors import Refusal
from nightfleet_core.records import renamings
from nightfleet_core.records.upkeep import Subject
from nightfleet_core.records.wording import counted
from nightfleet_core.tables.notes import listed, quoted
from nightfleet_tasks.series.records import store
from nightfleet_tasks.series.records.columns import LONGEST_NAME
from nightfleet_tasks.series.records.machine import NAMELESS, Machine, Records


def rename(db: Database, subject: Subject, old: str, new: str) -> int:
    """A name that the device holds already takes in the other's rows, if they agree."""
    old, new = renamings.checked_names(subject, old, new)
    is_held = new in (store.machines(db) if subject == "station" else store.columns(db))
    renamed = (_rename_machine if subject == "station" else _rename_column)(db, old, new, is_held)
    renamings.redirect(db, subject, old, new, is_held)
    return renamed


def as_held(db: Database, records: Records) -> tuple[Records, list[str]]:
    """A file's machines under the device's names, and a note on each name that changed."""
    in_file: dict[Subject, set[str]] = {
        "station": {each.name for each in records},
        "channel": {name for each in records for name in each.columns},
    }
    notes = [
        f"Stored {quoted(old)} as {quoted(new)}, as renamed before (agent rename series --list)."
        for subject, old, new in renamings.in_force(db)
        if old in in_file[subject]
    ]
    for subject, names in in_file.items():
        renamings.note_names_of_file(db, subject, names)
    of_machines, of_columns = (renamings.aliases(db, subject) for subject in in_file)
    by_name: dict[str, list[Machine]] = {}
    for machine in records:
        namesakes = by_name.setdefault(of_machines.get(machine.name, machine.name), [])
        for other in namesakes:
            if not machine.is_dated or np.isin(machine.ticks, other.ticks).any():
                raise _merged_but_unlike("station", machine.name, other.name, of_machines)
        namesakes.append(_with_columns_renamed(machine, of_columns))
    return tuple(replace(each, name=name) for name, its in by_name.items() for each in its), notes


def _with_columns_renamed(machine: Machine, aliases: dict[str, str]) -> Machine:
    held, sources = replace(machine, columns={}), dict[str, str]()
    for name, cells in machine.columns.items():
        if (other := sources.setdefault(new := aliases.get(name, name), name)) != name:
            ours, theirs = machine.labels(name), held.labels(new)
            if ((ours != theirs) & (ours != "") & (theirs != "")).any():
                raise _merged_but_unlike("channel", name, other, aliases)
            cells = np.where(ours != "", cells, held.columns[new])
        held.columns[new] = cells
    return held


def _merged_but_unlike(subject: Subject, one: str, other: str, aliases: dict[str, str]) -> Refusal:
    return Refusal(
        f"{quoted(one)} and {quoted(other)} were merged by a rename, but this file has readings of "
        "both for the same time. To keep them apart, first run: nightfleet agent rename series "
        f"--{subject} {shlex.quote(one if one in aliases else other)} --lift"
    )


def _rename_machine(db: Database, old: str, new: str, is_held: bool) -> int:
    store.check_held(db, old)
    rows = store.rows(db)
    [renamed] = db.execute("SELECT count(*) FROM rows WHERE machine = ?", [old]).fetchone()
    if is_held:
        if store.is_dated(db, old) != store.is_dated(db, new):
            raise Refusal(
                f"Only one of {quoted(old)} and {quoted(new)} has rows with times, so they cannot "
                "become one machine. Nothing changed. Choose a name that is free."
            )
        differ = " OR ".join(f"one.{each} != other.{each}" for each in store.columns(db).values())
        query = f"""SELECT 1 FROM rows one JOIN rows other USING (file, time, turn)
            WHERE one.machine = ?1 AND other.machine = ?2 AND ({differ or 0})"""
        _refuse_losses(db, old, new, query, [old, new])
        rows.move(db, "machine", old, new)
    else:
        for table in (rows.table, rows.versions):
            db.execute(f"UPDATE {table} SET machine = ? WHERE machine = ?", [new, old])
    for table in ("accepted", "guesses"):
        db.execute(f"UPDATE OR IGNORE {table} SET machine = ? WHERE machine = ?", [new, old])
    if has_tables(db):
        rename_subject(db, old or NAMELESS, new)
    return int(renamed)


def _rename_column(db: Database, old: str, new: str, is_held: bool) -> int:
    columns, rows = store.columns(db), store.rows(db)
    if old not in columns:
        raise Refusal(
            f"This device has no column {quoted(old)}. It has {listed(columns) or 'none'}. "
            "Nothing changed."
        )
    if len(new) > LONGEST_NAME:
        raise Refusal(f"A column's name has at most {LONGEST_NAME} characters. Nothing changed.")
    renamed = rows.count(db, f"{columns[old]} NOTNULL")
    if not is_held:
        db.execute("UPDATE columns SET name = ? WHERE name = ?", [new, old])
        return renamed
    gone, stays, key = columns[old], columns[new], ", ".join(rows.key)
    tables = rows.table, rows.versions  # an undo would bring replaced versions back
    unlike = " UNION ".join(f"SELECT {key} FROM {of} WHERE {gone} != {stays}" for of in tables)
    _refuse_losses(db, old, new, unlike, [])
    for table in tables:  # tidying then drops the empty column
        db.execute(
            f"UPDATE {table} SET {stays} = coalesce({stays}, {gone}), {gone} = NULL "
            f"WHERE {gone} NOTNULL"
        )
    rows.settle(db, f"({key}) IN (SELECT {key} FROM {rows.versions})")
    return renamed


def _refuse_losses(db: Database, old: str, new: str, unlike: str, given: list[str]) -> None:
    if size := db.execute(f"SELECT count(*) FROM ({unlike})", given).fetchone()[0]:
        raise Refusal(
            f"{quoted(old)} and {quoted(new)} have different readings in {counted(size, 'rows')} "
            "of the same time, and a merge would lose one of each. Nothing changed. Choose a name "
            "that is free, or first take back the wrong rows with `nightfleet agent undo`."
        )
