"""How long a private job's budget lasts, by the copies of the devices' ledgers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from coordinator.records import Device, Job
from coordinator.rules.poll import quorum_of
from coordinator.schedule import next_start


@dataclass(frozen=True)
class Outlook:
    nights_left: int
    returns_at: float | None  # when the oldest night that has trained leaves the period


def outlook(job: Job, devices: Iterable[Device], now: float) -> Outlook | None:
    """That of the last device which a quorum needs, as its own ledger would reckon."""
    if (budget := job.privacy) is None:
        return None
    rho = budget.rho

    def of(device: Device) -> Outlook:
        live = [each for each in device.spent.get(job.task, ()) if each.until > now]
        left = min([rho, *(each.limit for each in live)]) - sum(each.rho for each in live)
        nights = max(0, math.floor(left / rho * budget.nights + 1e-6))
        return Outlook(nights, min((each.until for each in live), default=None))

    # One that has never paid for a night may be in the fleet for another task.
    found = [of(device) for device in devices if job.task in device.spent]
    found.sort(key=lambda each: (-each.nights_left, each.returns_at or 0))
    return found[quorum_of(len(found), job.quorum) - 1] if found else Outlook(budget.nights, None)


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
