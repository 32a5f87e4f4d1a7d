"""`agent forget` erases a household down to its bytes, and `readmit` lets a new tenant in."""

from datetime import date
from typing import NamedTuple

from edge_agent.home.folder import Home
from edge_agent.home.forgotten_list import Entry, ForgottenList
from edge_agent.records import erasing
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask, find_task, installed
from nightfleet_core.records.wording import counted
from nightfleet_core.storage.database import transaction
from nightfleet_core.tables.notes import quoted


class Unfinished(Refusal):
    """The records are deleted, but the command must be run again."""


class Forgotten(NamedTuple):
    records: int
    ids: list[str]  # each spelling under which they were stored
    alike: list[str]  # villages that are spelled like its own, and keep a household of that id

    @property
    def whose(self) -> str:
        return f" of {', '.join(map(quoted, self.ids))}" if self.ids else ""


def forget(home: Home, household: str, village: str | None = None) -> Forgotten:
    """Return what went. It is barred from later imports even if nothing did."""
    erased, ids, hindrance, unlisted = 0, set[str](), None, None
    alike: list[str] = []
    for task in _with_households():
        with home.records(task) as db:
            erasing.catch_up(home, task, db)
            with transaction(db):
                ids.update(task.upkeep.ids_of(db, household, village))
                erased += erasing.erase(task, db, household, village)
                its = village or task.upkeep.village_of_forgotten(db, household)
                alike += task.upkeep.villages_alike(db, household, its) if its else []
                settled = [
                    id_
                    for id_, each in erasing.pending(home, task, db).items()
                    if each.household == household and each.village in (None, its)
                ]
                try:
                    entry = Entry(task=task.name, household=household, village=its)
                    settled.append(ForgottenList(home).add(entry))
                except (OSError, Refusal) as error:  # which must not keep the records here
                    unlisted = str(error).rstrip(".")
                erasing.mark_done(db, settled)
            home.note_forgetting()
            hindrance = erasing.scrub(db) or hindrance
    gone = Forgotten(erased, sorted(ids), alike)
    done = f"Deleted {counted(erased)}{gone.whose}, and imports leave the household out."
    if hindrance:
        raise Unfinished(
            f"{done} But old copies of their bytes are still on the disk, because {hindrance}, "
            "run this again."
        )
    if unlisted:
        raise Unfinished(
            f"{done} But a restore would bring it back, because the list of forgotten households "
            f"could not be written ({unlisted}). Mend that, and run this again."
        )
    return gone


def readmit(home: Home, household: str, village: str | None, since: date) -> None:
    was_barred = False
    for task in _with_households():
        with home.records(task) as db:
            erasing.catch_up(home, task, db)
            with transaction(db):
                if task.upkeep.readmit(db, household, village, since):
                    its = village or task.upkeep.village_of_forgotten(db, household)
                    if earlier := task.upkeep.count_before(db, household, its, since):
                        raise Refusal(
                            f"An earlier readmit let in {counted(earlier)} of this household from "
                            f"before {since}. Nothing changed. To erase them, run `nightfleet "
                            "agent forget` again, then this, and import the later records again."
                        )
                    entry = Entry(task=task.name, household=household, village=its, since=since)
                    erasing.mark_done(db, [ForgottenList(home).add(entry)])
                    was_barred = True
    if not was_barred:
        raise Refusal(f'The household "{household}" was not forgotten here. Nothing changed.')


def _with_households() -> list[type[AnyTask]]:
    return [task for task in map(find_task, installed("task")) if task.protects]
