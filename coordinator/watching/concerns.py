"""What needs an operator's attention. The dashboard, `status` and the webhook all show these."""

from collections.abc import Iterator
from datetime import date
from typing import Literal

from coordinator.home.database import Store
from coordinator.home.settings import Watching
from coordinator.records import Device, Night
from nightfleet_core.day.fleet_figures import leavers_in
from nightfleet_core.privacy.floor import DEAD_AFTER_WEEKS
from nightfleet_core.protocol.messages import leaving
from nightfleet_core.records.wording import counted
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Value


class Concern(Value):
    """Something that needs an operator's attention, such as a failed night or a silent device."""

    kind: Literal["failed", "held", "left", "silent", "stale", "unconfirmed"]
    subject: str  # a job, or a device
    since: str  # tells it from an earlier one of its kind
    text: str


def concerns(store: Store, watching: Watching, now: float) -> list[Concern]:
    found, jobs, devices = [], store.jobs(), store.devices()
    for job in jobs:
        night = store.last_night(job.name)
        if night is not None and night.state in ("failed", "held") and not night.is_cancelled:
            text = f"{job.name}, {night.name}: {night.in_words()}"
            found.append(Concern(kind=night.state, subject=job.name, since=night.name, text=text))
        if release := store.current_release(job.name):
            found += _left(job.name, release.number, devices, night)
    for name in store.unconfirmed():
        text = f"{name} is off since a restore, until other devices or an admin confirm it."
        found.append(Concern(kind="unconfirmed", subject=name, since="the restore", text=text))
    tasks = {job.task for job in jobs}
    return found + [each for device in devices for each in _of(device, tasks, watching, now)]


def _left(job: str, current: int, devices: list[Device], night: Night | None) -> Iterator[Concern]:
    """Devices say so at once, or if they have few residents, only in the next night's sum."""
    subject = leaving(job, current)
    told = sum(subject in each.hello.notices for each in devices if each.hello)
    counts = {night.base.number: leavers_in(night.figures)} if night and night.base else {}
    counts[current] = max(counts.get(current, 0), told)
    for release, count in counts.items():
        if count:
            text = (
                f"{job}: release {release} did worse than the simple rule by day, and "
                f"{counted(count, 'devices')} fell back to another model."
            )
            if release == current:
                text += " The next night may mend it, or `nightfleet release rollback` can."
            yield Concern(kind="left", subject=job, since=f"release {release}", text=text)


def _of(device: Device, tasks: set[str], watching: Watching, now: float) -> Iterator[Concern]:
    name, hours = device.name, (now - (device.heard_at or now)) / 3600
    if not device.connected and hours > watching.silent_hours:
        text = f"{name} has been silent for {hours:.0f} hours."
        yield Concern(kind="silent", subject=name, since=str(device.heard_at), text=text)
    elif device.connected and device.hello is not None:
        for task, held in device.hello.holdings.items():
            if task in tasks and held.seems_dead:
                text = (
                    f"{name} has had no new record for {task} in {DEAD_AFTER_WEEKS} weeks or more."
                )
                yield Concern(kind="stale", subject=name, since=task, text=text)
            elif task in tasks and _days_without_records(held, now) > watching.stale_days:
                text = f"{name} has had no new record for {task} since {held.newest}."
                yield Concern(kind="stale", subject=name, since=f"{task} {held.newest}", text=text)


def _days_without_records(held: Holdings, now: float) -> int:
    """Up to the day on which the device last told: what came since then is not known here."""
    today = date.fromtimestamp(now)
    return (min(held.as_of or today, today) - held.newest).days if held.newest else 0


def mended(store: Store) -> set[tuple[str, str, str]]:
    """The concerns over dead feeds that do not hold. They have no date to tell them apart by."""
    return {
        ("stale", device.name, task)
        for device in store.devices()
        for task, held in (device.hello.holdings if device.hello else {}).items()
        if not held.seems_dead
    }
