"""How long a private job's budget lasts, by the copies of the devices' ledgers."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from coordinator.records import Device, Job
from coordinator.schedule import next_start


@dataclass(frozen=True)
class Outlook:
    nights_left: int
    returns_at: float | None  # when the oldest night that has trained leaves the period


def outlook(job: Job, devices: Iterable[Device], now: float) -> Outlook | None:
    if job.privacy is None:
        return None
    live = [
        each for device in devices for each in device.spent.get(job.task, ()) if each.until > now
    ]
    left = max(0, job.privacy.nights - len({each.night for each in live}))
    return Outlook(left, min((each.until for each in live), default=None))


def is_spent(job: Job, devices: Iterable[Device], now: float) -> bool:
    """Then no night is scheduled, since each would only fail."""
    found = outlook(job, devices, now)
    return found is not None and not found.nights_left


def budget_in_words(job: Job, devices: Iterable[Device], now: float) -> list[str]:
    if (found := outlook(job, devices, now)) is None or (budget := job.privacy) is None:
        return []
    zone = ZoneInfo(job.timezone)
    first = datetime.fromtimestamp(next_start(job, now) or now, zone)
    returns = first + timedelta(budget.period_days)
    if found.returns_at is not None:
        returns = datetime.fromtimestamp(found.returns_at, zone)
    last = first + timedelta(found.nights_left - 1)
    ends = f"It ends with the night of {last.date()}" if found.nights_left else "It is spent"
    return [
        f"The privacy budget (ε {budget.epsilon:g}, δ {budget.delta:g}) pays for {budget.nights} "
        f"nights in any {budget.period_days} days. {ends}, and returns on {returns.date()}."
    ]
