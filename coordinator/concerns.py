"""What needs an operator's attention. The dashboard, `status` and the webhook all show these."""

from collections.abc import Iterator
from datetime import date
from typing import Literal

from coordinator.records import Device
from coordinator.settings import Watching
from coordinator.store import Store
from nightfleet_core.values import Value


class Concern(Value):
    kind: Literal["failed", "held", "silent", "stale", "unconfirmed"]
    subject: str  # a job, or a device
    since: str  # tells it from an earlier one of its kind
    text: str


def concerns(store: Store, watching: Watching, now: float) -> list[Concern]:
    found, jobs = [], store.jobs()
    for job in jobs:
        night = store.last_night(job.name)
        if night is not None and night.state in ("failed", "held"):
            text = f"{job.name}, {night.name}: {night.in_words()}"
            found.append(Concern(kind=night.state, subject=job.name, since=night.name, text=text))
    for name in store.unconfirmed():
        text = f"{name} is off since a restore, until other devices or an admin confirm it."
        found.append(Concern(kind="unconfirmed", subject=name, since="the restore", text=text))
    tasks = {job.task for job in jobs}
    return found + [
        each for device in store.devices() for each in _of(device, tasks, watching, now)
    ]


def _of(device: Device, tasks: set[str], watching: Watching, now: float) -> Iterator[Concern]:
    name, hours = device.name, (now - (device.heard_at or now)) / 3600
    if not device.connected and hours > watching.silent_hours:
        text = f"{name} has been silent for {hours:.0f} hours."
        yield Concern(kind="silent", subject=name, since=str(device.heard_at), text=text)
    elif device.connected and device.hello is not None:
        for task, held in device.hello.holdings.items():
            if (
                task in tasks
                and held.newest
                and (date.fromtimestamp(now) - held.newest).days > watching.stale_days
            ):
                text = f"{name} has had no new record for {task} since {held.newest}."
                yield Concern(kind="stale", subject=name, since=f"{task} {held.newest}", text=text)
