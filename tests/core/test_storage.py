from pathlib import Path

import pytest
from sqlite_utils import Migrations

from nightfleet_core.errors import Refusal
from nightfleet_core.storage.blobs import FolderBlobs
from nightfleet_core.storage.database import open_database, transaction
from nightfleet_core.storage.lock import is_running, running_on


def schema(version):
    migrations = Migrations("notes")
    migrations(name="create")(lambda db: db.table("notes").create({"text": str}))
    if version > 1:
        migrations(name="add_day")(lambda db: db.table("notes").add_column("day", str))
    return migrations


def test_an_older_database_is_migrated_and_a_newer_one_refused(tmp_path):
    path = tmp_path / "notes.db"
    open_database(path, schema(1)).table("notes").insert({"text": "kept"})

    assert list(open_database(path, schema(2))["notes"].rows) == [{"text": "kept", "day": None}]
    with pytest.raises(Refusal, match="written by a newer nightfleet"):
        open_database(path, schema(1))


def test_a_transaction_that_fails_leaves_nothing(tmp_path):
    db = open_database(tmp_path / "notes.db", schema(1))
    with pytest.raises(KeyboardInterrupt), transaction(db):
        db.table("notes").insert({"text": "one"})
        db.execute("insert into notes values ('two')")
        raise KeyboardInterrupt

    assert db["notes"].count == 0


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but long enough to be looked at" * 9)
    with pytest.raises(Refusal, match=r"Cannot open the database .*notes\.db"):
        open_database(tmp_path / "notes.db", schema(1))


def test_a_damaged_file_is_never_read_and_makes_way_for_a_sound_one(tmp_path):
    blobs = FolderBlobs(tmp_path)
    blob = blobs.put(b"weights")
    (tmp_path / blob.sha256).write_bytes(b"wEights")

    with pytest.raises(Refusal, match="damaged"):
        blobs.get(blob)
    assert blobs.get(blobs.put(b"weights")) == b"weights"


def test_a_file_is_flushed_when_asked_and_again_once_it_was_written_anew(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr("os.fsync", lambda fd: flushed.append(Path(f"/dev/fd/{fd}").resolve()))
    blobs = FolderBlobs(tmp_path)
    blob = blobs.put(b"weights")
    blobs.put(b"a passing update")
    blobs.flush([blob])
    blobs.flush([blob])
    assert flushed == [tmp_path / blob.sha256, tmp_path]

    (tmp_path / blob.sha256).write_bytes(bytes(blob.size))
    blobs.flush([blobs.put(b"weights")])
    assert flushed == [tmp_path / blob.sha256, tmp_path] * 2


def test_a_clean_up_spares_files_that_are_not_ours(tmp_path):
    (tmp_path / "contract.pdf").touch()
    (tmp_path / "letters").mkdir()
    blobs = FolderBlobs(tmp_path)
    blobs.append(blobs.put(b"weights"), "east", b"wei")
    blobs.keep_only([])

    assert sorted(path.name for path in tmp_path.iterdir()) == ["contract.pdf", "letters"]


def test_only_its_owner_can_read_a_database(tmp_path):
    db = open_database(tmp_path / "notes.db", schema(1))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    db.close()


def test_two_programs_cannot_run_on_one_home(tmp_path):
    with running_on(tmp_path, "agent"):
        assert is_running(tmp_path)
        with pytest.raises(Refusal, match="already running"), running_on(tmp_path, "agent"):
            pass
    assert not is_running(tmp_path)
