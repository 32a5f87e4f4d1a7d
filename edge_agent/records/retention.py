"""Deletes old records, so that years of them leave the disk flat."""

import logging

from edge_agent.home.folder import Home
from nightfleet_core.records.sourced import drop_unused_origins
from nightfleet_core.storage.database import transaction

log = logging.getLogger(__name__)


def drop_old_records(home: Home) -> None:
    settings = home.settings()
    if settings.problem:  # its owner may have asked for more days than the default
        return
    keep_days = settings.current.records.keep_days
    for task in home.tasks(faults={}):
        with home.records(task) as db, transaction(db):
            if dropped := task.drop_old(db, keep_days):
                drop_unused_origins(db, task.upkeep.tables(db))
        if dropped:
            log.info("Deleted %d records for %s, to keep %d days.", dropped, task.name, keep_days)
            home.note_import(task.name)
