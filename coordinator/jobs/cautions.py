"""What an operator is told of a job beforehand."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from coordinator.home.schedule import next_start
from coordinator.records import Device, Job
from coordinator.rules.link_budget import LINK_SHARE, link_budget, profiles_of
from coordinator.rules.phases.scoring import floor_in_words
from coordinator.rules.poll import quorum_of
from nightfleet_core.plugins import find_method, make_task, replacing_package
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM
from nightfleet_core.workdays import calendar_cautions

_CALENDAR_NOTICE = timedelta(14)


def cautions_for(job: Job, devices: list[Device]) -> list[str]:
    chosen = [device for device in devices if set(job.tags) <= set(device.tags)]
    found = budget_in_words(job, chosen, time.time())
    found += calendar_cautions(job.settings.get("country"), date.today() + _CALENDAR_NOTICE)
    if job.tags and not chosen:
        found.append("No device has the job's tags yet: nightfleet coordinator tag NAME TAG")
    for kind, name in (("task", job.task), ("method", job.method)):
        if package := replacing_package(kind, name):
            found.append(f"The {kind} {name} is that of the package {package}, not nightfleet's.")
    if not job.is_secure:
        found.append(
            f"Under --aggregation {job.aggregation} the coordinator sees each device's update, "
            "which can give its records away."
        )
    elif len(chosen) < FEWEST_IN_A_SUM and not find_method(job.method).stays_home:
        found.append(f"For now each device trains alone, since {floor_in_words(job.task)}.")
    return [*found, *_of_exchanges(job, chosen)]


def _of_exchanges(job: Job, devices: list[Device]) -> list[str]:
    """What a job's exchanges give away, and whether they fit the night."""
    task = make_task(job.task, job.settings)
    cost = task.round_cost()
    if cost is None or not find_method(job.method).exchanges:
        return []
    hellos = {device.name: device.hello for device in devices if device.hello is not None}
    holdings = {
        name: hello.holdings[job.task]
        for name, hello in hellos.items()
        if job.task in hello.holdings
    }
    profiles = profiles_of(device for device in devices if device.name in holdings or not holdings)
    exposures = [] if job.is_secure else task.cautions(holdings)
    if not profiles:
        timing = (
            "No device has reported its link yet, so it is not known whether the night fits its "
            "window. `nightfleet job show` says so once agents run."
        )
        return [*exposures, timing]

    budget = link_budget(job, cost, profiles)
    pace = (
        "at every step"
        if budget.exchange_every == 1
        else (f"at one step in {budget.exchange_every}")
    )
    timing = (
        f"The night {'fits' if budget.fits else 'does not fit'} its window of "
        f"{budget.window_minutes} minutes: exchanging {pace} keeps the slowest link "
        f"({budget.slowest}) busy for about {math.ceil(budget.link_minutes)} min, by its profile."
    )
    if not budget.fits:
        timing += (
            f" Links may take {LINK_SHARE:.0%} of the window. "
            "Give the job fewer --rounds or a longer --window, or use --method fedavg."
        )
    return [*exposures, timing]


@dataclass(frozen=True)
class Outlook:
    """How many more nights a private job's budget allows, and when it next gains one."""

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
