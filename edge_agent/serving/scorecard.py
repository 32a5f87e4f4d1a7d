"""A device's scorecard as it is read: by a program, by a person, and on its own page."""

from edge_agent.home.folder import Home
from nightfleet_core.day.scores import DayScore, recent_scores
from nightfleet_core.plugins import find_task


def daily_scores(home: Home, task: str, days: int = 14) -> list[DayScore]:
    """The newest days' scores, the oldest first, as they were last worked out."""
    if (found := find_task(task)) not in home.tasks(faults={}):
        return []
    with home.records(found) as db:
        return recent_scores(db, days)
