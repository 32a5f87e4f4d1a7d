"""`agent forget`: erases a household, down to the bytes that SQLite would leave behind."""

from edge_agent.home import Home
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_task, installed
from nightfleet_core.storage.database import transaction


def forget(home: Home, household: str) -> int:
    """Return how many records went. It is barred from later imports even if none did."""
    erased = 0
    for task in map(find_task, installed("task")):
        if task.protects is None:
            continue
        with home.records(task) as db:
            db.execute("pragma secure_delete = on")
            with transaction(db):
                erased += task.forget(db, household)
            db.vacuum()  # pages that were split or freed earlier still hold copies
            if db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
                raise Refusal(
                    "The records are deleted, but another program is reading the database, so "
                    "their bytes are still on the disk. Run this again when it has finished."
                )
    outputs = (home.folder / each.file for each in home.settings().current.outputs if each.file)
    for path in (home.report_file, *outputs):  # which may name the household
        path.unlink(missing_ok=True)
    home.note_import()
    return erased
