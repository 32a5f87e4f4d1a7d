"""A device's alarms, of all its tasks, as its commands and its API list them."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress

from sqlite_utils import Database

from edge_agent.home.folder import Home
from nightfleet_core.day.alarms import Alarm, open_alarms
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.values import Json


def listed_alarms(home: Home, which: Callable[[Database], list[Alarm]] = open_alarms) -> list[Json]:
    """A task whose records do not open has none. `agent status` names that fault."""
    found = []
    for task in home.tasks(faults={}):
        with suppress(DatabaseRefusal, sqlite3.DatabaseError), home.records(task) as db:
            found += [{"task": task.name, **each._asdict()} for each in which(db)]
    return found
