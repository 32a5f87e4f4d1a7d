"""What an operator does to jobs. Each is checked now, so that no mistake waits for 02:00."""

import math
import time

from pydantic import ValidationError

from coordinator.records import Device, Job, Release
from coordinator.rules.link_budget import LINK_SHARE, link_budget, profiles_of
from coordinator.store import Store
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.plugins import find_method, make_method, make_task
from nightfleet_core.protocol.names import check_name
from nightfleet_core.storage.database import transaction
from nightfleet_core.values import Json
from nightfleet_core.workdays import check_country, check_timezone


def make_job(
    name: str,
    task_name: str,
    method: str | None,
    settings: Json,
    rounds: int | None,
    method_settings: Json | None = None,
    **schedule: object,
) -> Job:
    """`schedule` holds any other field of `Job`; one that is None keeps its default."""
    task = make_task(task_name, settings)
    method = method or task.default_method
    chosen = make_method(method, method_settings or {})
    if chosen.exchanges and task.round_cost() is None:
        raise Refusal(
            f"The method {method} exchanges summaries, and the task {task_name} has none. "
            f"Use --method {task.default_method}."
        )
    if task.settings.country is not None:
        check_country(task.settings.country)
    if task.settings.timezone is not None:
        check_timezone(task.settings.timezone)
    fields = {
        "name": check_name(name, "job"),
        "task": task_name,
        "settings": task.settings.model_dump(mode="json", exclude_unset=True),
        "method": method,
        "method_settings": chosen.settings.model_dump(mode="json"),
        "rounds": task.default_rounds if rounds is None else rounds,
    }
    try:
        job = Job.model_validate(fields | {k: v for k, v in schedule.items() if v is not None})
    except ValidationError as error:
        raise Refusal(f"An option is out of range. {explain(error)}") from error
    check_timezone(job.timezone)
    return job


def local_timezone() -> str:
    import tzlocal

    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (KeyError, ValueError) as error:
        raise Refusal("This machine's time zone is unclear. Give --timezone.") from error


def add(store: Store, job: Job) -> None:
    if find_method(job.method).pools_records:
        raise Refusal(
            f"The method {job.method} needs all records in one place, and they never leave a "
            "device. It is a baseline for `nightfleet simulate`; choose another --method."
        )
    with transaction(store.db):
        if any(other.name == job.name for other in store.jobs()):
            raise Refusal(
                f'There is a job called "{job.name}" already, and it is unchanged. '
                "Choose another name, or remove that job first."
            )
        store.save([job])


def set_paused(store: Store, name: str, paused: bool) -> Job:
    with transaction(store.db):
        job = store.job(name)
        if job.paused != paused:
            job = job.model_copy(update={"paused": paused, "scheduled_since": time.time()})
            store.save([job])
    return job


def remove(store: Store, name: str) -> None:
    """Its releases stay, so that a job added again under the name uses no number twice."""
    with transaction(store.db):
        store.delete_job(_between_nights(store, name).name)
        store.save(each.model_copy(update={"withdrawn": True}) for each in store.releases(name))


def roll_back(store: Store, name: str) -> Release:
    """Return the release that is current from now on."""
    with transaction(store.db):
        job = _between_nights(store, name)
        standing = [release for release in store.releases(job.name) if not release.withdrawn]
        if len(standing) < 2:
            raise Refusal(f"{name} has no earlier release to go back to. Nothing changed.")
        store.save([standing[-1].model_copy(update={"withdrawn": True})])
    return standing[-2]


def _between_nights(store: Store, name: str) -> Job:
    job = store.job(name)
    if any(night.job.name == job.name for night in store.open_nights()):
        raise Refusal(
            f"A night of {name} is open, so nothing changed. Try again when it has ended; "
            "`nightfleet coordinator status` shows how far it is."
        )
    return job


def cautions(job: Job, devices: list[Device]) -> list[str]:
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
