"""The steps whose counts a change of the clocks has upset. They raise no alarm."""

from zoneinfo import ZoneInfo

from sqlite_utils import Database

from nightfleet_core.tables.clock_changes import change_between
from nightfleet_tasks.traffic.records.clock import HOUR
from nightfleet_tasks.traffic.training.grid import Grid

_LONGEST_MISCOUNTED = 4 * HOUR  # in a longer step, an hour more or less is within any margin


def miscounted(db: Database, grid: Grid, steps: range, zone: ZoneInfo | None) -> set[int]:
    """Without a zone, only records that came twice show a change.

    Running totals put the extra hour into a step beside it, so those count too.
    """
    if grid.interval > _LONGEST_MISCOUNTED:
        return set()
    found, query = set(), "SELECT 1 FROM doubled WHERE time >= ? AND time < ?"
    for step in steps:
        start, end = int(grid.start(step - 1)), int(grid.start(step + 2))
        if (zone and change_between(start, end, zone)) or db.execute(
            query, [start, end]
        ).fetchone():
            found.add(step)
    return found
