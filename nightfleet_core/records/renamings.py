"""The names that `agent rename` gave, which later imports and the release in service follow.

A task keeps them in its tables `aliases` and `coined`.
"""

from collections.abc import Iterable

from sqlite_utils import Database

from nightfleet_core.errors import Refusal
from nightfleet_core.records.upkeep import Renaming, Subject
from nightfleet_core.tables.cells import BadCell, label, needed_identifier
from nightfleet_core.tables.notes import listed, quoted

TABLES = (
    # The name under which a station or a channel of a file, or only of a release, is held.
    """aliases (subject TEXT, old TEXT, new TEXT NOT NULL, is_for_files INTEGER NOT NULL,
            PRIMARY KEY (subject, old))""",
    # Names that a renaming gave, and that no file has used since.
    "coined (subject TEXT, name TEXT, PRIMARY KEY (subject, name))",
)


def aliases(db: Database, subject: Subject) -> dict[str, str]:
    """The names under which those of files are held."""
    query = "SELECT old, new FROM aliases WHERE subject = ? AND is_for_files"
    return dict(db.execute(query, [subject]))


def former_names(db: Database, subject: Subject) -> dict[str, str]:
    """With those that no file has used, which a release may know all the same."""
    return dict(db.execute("SELECT old, new FROM aliases WHERE subject = ?", [subject]))


def note_names_of_file(db: Database, subject: Subject, names: Iterable[str]) -> None:
    used = [(subject, name) for name in set(names) - set(aliases(db, subject))]
    db.conn.executemany("DELETE FROM coined WHERE subject = ? AND name = ?", used)


def checked_names(subject: Subject, old: str, new: str) -> tuple[str, str]:
    """What an owner typed, as a file's names would be read."""
    try:
        new = needed_identifier(new) if subject == "station" else label(new).lower()
    except BadCell as fault:
        raise Refusal(f"The new name is {quoted(new)}, {fault}. Nothing changed.") from None
    old = old if subject == "station" else old.lower()
    if new in ("", old):
        raise Refusal(f"Give the {subject} {quoted(old)} another name. Nothing changed.")
    return old, new


def redirect(db: Database, subject: Subject, old: str, new: str, is_held: bool) -> None:
    """Later imports follow only a name that files have used. Any other is free again."""
    query = "DELETE FROM coined WHERE subject = ? AND name = ?"
    is_for_files = not db.execute(query, [subject, old]).rowcount
    if not is_held and aliases(db, subject).get(new) != old:
        db.execute("INSERT OR IGNORE INTO coined VALUES (?, ?)", [subject, new])
    db.execute("UPDATE aliases SET new = ?3 WHERE subject = ?1 AND new = ?2", [subject, old, new])
    db.execute(
        """INSERT INTO aliases VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT DO UPDATE SET new = ?3, is_for_files = ?4 WHERE NOT is_for_files""",
        [subject, old, new, is_for_files],
    )
    db.execute("DELETE FROM aliases WHERE old = new")


def in_force(db: Database) -> list[Renaming]:
    subjects: list[Subject] = ["station", "channel"]
    return [Renaming(each, *names) for each in subjects for names in aliases(db, each).items()]


def lift(db: Database, subject: Subject, old: str) -> Renaming:
    old, renamed = old if subject == "station" else old.lower(), aliases(db, subject)
    if old not in renamed:
        raise Refusal(
            f"Imports do not rename the {subject} {quoted(old)}. They rename "
            f"{listed(renamed) or 'none'}. Nothing changed."
        )
    # The release in service may still know the records by the old name.
    query = "UPDATE aliases SET is_for_files = 0 WHERE subject = ? AND old = ?"
    db.execute(query, [subject, old])
    return Renaming(subject, old, renamed[old])
