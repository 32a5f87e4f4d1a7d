"""All that is wrong now, each with its next step. Only the concerns among it are posted."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from coordinator.home.database import Store
from coordinator.home.folder import Home
from coordinator.records import Device, Job, Night, Wait
from coordinator.watching import next_steps
from coordinator.watching.concerns import concerns
from coordinator.watching.next_steps import NextStep, home_of, step_for_device, step_for_night
from coordinator.watching.views import devices_now, natural_order

_OF_CONCERNS = {
    "left": next_steps.ROLL_BACK,
    "silent": next_steps.WAKE,
    "stale": next_steps.FEED,
    "unconfirmed": next_steps.CONFIRM,
}


@dataclass(frozen=True)
class Matter:
    """One thing that is wrong with a job or a device."""

    kind: str
    text: str
    step: NextStep
    job: str = ""
    device: Device | None = None
    night: Night | None = None


def matters(home: Home, store: Store, now: float) -> list[Matter]:
    """Those of jobs come first."""
    devices = {each.name: each for each in devices_now(store)}
    jobs = {job.name: job for job in store.jobs()}
    nights = [night for name in jobs if (night := store.last_night(name))]
    found = [matter for night in nights if (matter := of_night(home, night, devices))]
    for concern in concerns(store, home.watching(), now):
        if step := _OF_CONCERNS.get(concern.kind):
            job = jobs.get(concern.subject) if concern.kind == "left" else None
            device = None if job else devices.get(concern.subject)
            step = step.filled_in(home.folder, job, device)
            found.append(Matter(concern.kind, concern.text, step, job.name if job else "", device))
    if (running := next(iter(store.open_nights()), None)) and (wait := wait_of(store, running)):
        found += of_wait(home, running, wait, devices)
    # That a device is away is said once, however many nights it has cost.
    away = {each.device.name for each in found if each.device and each.kind in ("silent", "gone")}
    for night in nights:
        present = {name: each for name, each in devices.items() if name not in away}
        found += of_absences(home, night, present)
    for device in devices.values():
        found += (
            Matter("notice", text, _step(home, text, None, device), device=device)
            for text in device.all_notices()
        )
    return sorted(found, key=lambda each: natural_order(each.device.name) if each.device else [])


def wait_of(store: Store, night: Night) -> Wait | None:
    wait = store.wait()
    return wait if wait and wait.night == night.number and not night.is_over else None


def of_night(home: Home, night: Night, devices: Mapping[str, Device]) -> Matter | None:
    if night.state not in ("failed", "held") or night.is_cancelled:
        return None
    # A step for all its devices is spelt out for one of them.
    example = next(filter(home_of, map(devices.get, night.devices)), None)
    step = step_for_night(night.reason).filled_in(home.folder, night.job, example)
    return Matter(night.state, night.reason, step, night.job.name, night=night)


def of_wait(home: Home, night: Night, wait: Wait, devices: Mapping[str, Device]) -> list[Matter]:
    text = "The night waits for its answer, and it shows no sign of life."
    return [
        Matter("gone", text, step, night.job.name, device, night)
        for device in filter(None, map(devices.get, wait.gone))
        for step in [next_steps.WAKE.filled_in(home.folder, night.job, device)]
    ]


def of_absences(home: Home, night: Night, devices: Mapping[str, Device]) -> Iterator[Matter]:
    """Not of devices that are in the fleet for another task, or that have been replaced since."""
    for name in sorted(night.absences.keys() & devices.keys(), key=natural_order):
        device, why = devices[name], night.absences[name]
        tasks = device.hello.holdings if device.hello else {}
        is_new = night.ended_at is not None and device.joined_at > night.ended_at
        if not is_new and (not tasks or night.job.task in tasks):
            step = _step(home, why, night.job, device)
            yield Matter("sat out", why, step, night.job.name, device, night)


def alike(found: Iterable[Matter]) -> list[list[Matter]]:
    """Devices with the same trouble and the same advice, together."""
    groups: dict[tuple[str, ...], list[Matter]] = {}
    for each in found:
        groups.setdefault((each.kind, each.job, each.text, each.step.words), []).append(each)
    return list(groups.values())


def _step(home: Home, cause: str, job: Job | None, device: Device) -> NextStep:
    step = step_for_device(cause)
    if step is next_steps.WAKE and device.connected:
        step = next_steps.IS_BACK
    elif step is next_steps.WAKE and device.hello is None:
        step = next_steps.START
    return step.filled_in(home.folder, job, device)
