"""When nights are due.

A night is known by its local date. A cron trigger alone would fire twice in the hour that autumn
repeats, skip a day after spring's change, and forget what it missed while the program was down.
"""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from coordinator.records import Job


def start_of(job: Job, day: date) -> float:
    """In a repeated hour the first pass counts, and a skipped time falls an hour later."""
    return datetime.combine(day, job.at, ZoneInfo(job.timezone)).timestamp()


def end_of(job: Job, day: date) -> float:
    return start_of(job, day) + 60 * job.window_minutes


def due_night(job: Job, now: float) -> date | None:
    """The local date of the night whose window is open, if there is one."""
    if job.paused:
        return None
    for day in _days_around(job, now):
        start = start_of(job, day)
        # A job that is added within its own minute still means today.
        if job.scheduled_since - 60 < start <= now < end_of(job, day):
            return day
    return None


def missed_night(job: Job, now: float) -> date | None:
    """The last night whose window has ended. If it never ran, the morning's status says why."""
    ended = (day for day in _days_around(job, now) if end_of(job, day) <= now)
    day = next(ended, None)
    if job.paused or day is None or not 0 < job.scheduled_since < start_of(job, day):
        return None
    return day


def next_start(job: Job, now: float) -> float | None:
    """A start within the last minute still counts, as it does for a job that was just added."""
    starts = (start_of(job, day) for day in _days_around(job, now))
    return None if job.paused else min(start for start in starts if start > now - 60)


def _days_around(job: Job, now: float) -> list[date]:
    today = datetime.fromtimestamp(now, ZoneInfo(job.timezone)).date()
    return [today + timedelta(days) for days in (2, 1, 0, -1)]
