"""A task that is no table gets undo as the guide says, whatever its columns are called."""

import pytest
from sqlite_utils import Migrations

from nightfleet_core.records.intake import Intake
from nightfleet_core.records.origins import adopt_earlier
from nightfleet_core.records.sourced import Sourced, undo
from nightfleet_core.storage.database import open_database


@pytest.mark.parametrize(("key", "value"), [("id", "text"), ("day", "rank"), ("rank", "first")])
def test_a_users_own_table_is_corrected_and_taken_back(key, value):
    notes, migrations = Sourced("notes", key=(key,), values=(value,)), Migrations("notes")

    @migrations()
    def give_notes_a_source(db):
        db.execute(f"CREATE TABLE notes ({key} INTEGER PRIMARY KEY, {value} TEXT)")
        db.execute("INSERT INTO notes VALUES (1, 'old')")
        adopt_earlier(db, db["notes"].count)
        notes.prepare(db)

    db, query = open_database(None, migrations), f"SELECT {key}, {value} FROM notes"
    (intake := Intake(db)).add(notes, rows := [(1, "new"), (2, "more")])
    assert db.execute(query).fetchall() == rows
    undo(db, [notes], intake.into.id)
    assert db.execute(query).fetchall() == [(1, "old")]
