"""What an operator is told of a job beforehand."""

import math
import time

from coordinator.privacy_outlook import budget_in_words
from coordinator.records import Device, Job
from coordinator.rules.conclusion import floor_in_words
from coordinator.rules.link_budget import LINK_SHARE, link_budget, profiles_of
from nightfleet_core.plugins import find_method, make_task
from nightfleet_core.privacy.floor import FEWEST_IN_A_SUM


def cautions_for(job: Job, devices: list[Device]) -> list[str]:
    chosen = [device for device in devices if set(job.tags) <= set(device.tags)]
    found = budget_in_words(job, chosen, time.time())
    if job.tags and not chosen:
        found.append("No device has the job's tags yet: nightfleet coordinator tag NAME TAG")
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
