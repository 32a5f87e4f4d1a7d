"""What an operator is told beforehand of a job that exchanges."""

import math

from coordinator.records import Device, Job
from coordinator.rules.link_budget import LINK_SHARE, link_budget, profiles_of
from nightfleet_core.plugins import find_method, make_task


def cautions_for(job: Job, devices: list[Device]) -> list[str]:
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
    if not profiles:
        timing = (
            "No device has reported its link yet, so it is not known whether the night fits its "
            "window. `nightfleet job show` says so once agents run."
        )
        return [*task.cautions(holdings), timing]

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
    return [*task.cautions(holdings), timing]
