"""Wakes the coordinator when a night may be due; `schedule.due_night` then decides."""

from collections.abc import Callable, Iterable

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger

from coordinator.records import Job


class Alarm:
    """A timer that rings at each job's time, and once a minute for whatever that misses."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._scheduler = BackgroundScheduler(
            timezone="UTC", job_defaults={"misfire_grace_time": None}
        )

    def __enter__(self) -> "Alarm":
        self._scheduler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._scheduler.shutdown()

    def set(self, jobs: Iterable[Job]) -> None:
        self._scheduler.remove_all_jobs()
        self._scheduler.add_job(self._ring, "interval", minutes=1)
        for job in jobs:
            trigger = CronTrigger(hour=job.at.hour, minute=job.at.minute, timezone=job.timezone)
            self._scheduler.add_job(self._ring, trigger)
