"""How things stand, as the commands, the API and the pages all tell it."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

from coordinator.home.database import Store
from coordinator.home.schedule import next_start
from coordinator.records import Device, Job, Metrics, Night, Outcome, Release, State
from coordinator.watching.days import RECENT_NIGHTS, DaysView
from nightfleet_core.privacy.floor import DEAD_AFTER_WEEKS
from nightfleet_core.terms import Holdings
from nightfleet_core.values import Value


def moment(timestamp: float | None, zone: str | None = None) -> str | None:
    """A timestamp as ISO 8601, in this machine's zone unless one is given."""
    if timestamp is None:
        return None
    there = datetime.fromtimestamp(timestamp, ZoneInfo(zone) if zone else None)
    return there.astimezone(there.tzinfo).isoformat(timespec="seconds")


def natural_order(name: str) -> list[str | int]:
    """A key by which gate-2 comes before gate-10."""
    parts = re.split(r"([0-9]{1,99})", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


class NightView(Value):
    """A night as an operator sees it: its state, its outcome and its scores."""

    number: int
    job: str
    night: str
    state: State | Outcome
    cancelled: bool  # its state is then `failed`
    in_words: str
    round: int
    devices: int  # that took part
    release: int | None
    reason: str
    absences: dict[str, str]
    metrics: Metrics  # on held-out records
    baseline_metrics: Metrics
    started_at: str | None
    ended_at: str | None

    @classmethod
    def of(cls, night: Night) -> "NightView":
        return cls(
            number=night.number,
            job=night.job.name,
            night=night.name,
            state=night.state,
            cancelled=night.is_cancelled,
            in_words=night.in_words(),
            round=min(night.round, night.job.rounds),
            devices=len(night.took_part),
            release=night.release,
            reason=night.reason,
            absences=night.absences,
            metrics=night.metrics,
            baseline_metrics=night.baseline_metrics,
            started_at=moment(night.started_at, night.job.timezone),
            ended_at=moment(night.ended_at, night.job.timezone),
        )


class OpenNightView(NightView):
    """The night that is running, with the devices that it waits for."""

    waiting_for: list[str]


class JobView(Job):
    """A job's settings, with its next night, current release and last night."""

    next_night: str | None
    release: int | None
    last_night: NightView | None
    by_day: DaysView

    @classmethod
    def of(cls, job: Job, store: Store, now: float) -> "JobView":
        release, night = store.current_release(job.name), store.last_night(job.name)
        return cls(
            **dict(job),
            next_night=moment(next_start(job, now), job.timezone),
            release=release.number if release else None,
            last_night=NightView.of(night) if night else None,
            by_day=DaysView.of(store.nights(job.name, RECENT_NIGHTS)),
        )


class ReleaseView(Value):
    """A release as an operator sees it: whether it is served, and how it scored."""

    release: int
    state: Literal["current", "old", "withdrawn"]
    night: str
    made_at: str | None
    devices: int
    groups: int | None
    metrics: Metrics


def releases_of(store: Store, job: str) -> list[ReleaseView]:
    """A job's releases, oldest first."""
    releases = store.releases(store.job(job).name)
    current = max((each.number for each in releases if not each.withdrawn), default=None)
    return [
        ReleaseView(
            release=each.number,
            state="withdrawn" if each.withdrawn else "current" if each.number == current else "old",
            night=store.night_name(each.night),
            made_at=moment(each.made_at),
            devices=each.devices,
            groups=len(set(each.lineup.groups.values())) or None,
            metrics=each.metrics,
        )
        for each in releases
    ]


def newest_in_words(held: Holdings) -> str:
    if held.seems_dead:
        return f"over {DEAD_AFTER_WEEKS} weeks ago"
    return str(held.newest or "")


class DeviceView(Value):
    """A device as an operator sees it: its connection, its records and what it serves."""

    name: str
    connected: bool
    since: str | None
    version: str | None
    profile: str | None
    tags: tuple[str, ...]
    records: dict[str, Holdings]  # by task
    bytes_up: int
    bytes_down: int
    notices: list[str]
    # The rest is by job.
    serving: dict[str, int]
    ratios: dict[str, float]
    pruned: dict[str, float]  # the share of the weights that its ratio dropped in the last night
    limits: dict[str, str]  # what rules out a smaller ratio
    groups: dict[str, int | None]
    sat_out: dict[str, str]  # of the last night, and why
    trouble: dict[str, str]

    @property
    def state(self) -> str:
        return "connected" if self.connected else "away" if self.since else "never ran"

    def serving_in_words(self, job: str) -> str:
        ratio, limit, group = self.ratios.get(job), self.limits.get(job), self.groups.get(job)
        details = [f"ratio {ratio:g}" + (f" for {limit}" if limit else "")] if ratio else []
        details += [f"{self.pruned[job]:.0%} of the weights pruned"] if job in self.pruned else []
        details += [] if group is None else [f"group {group}"]
        return f"{job} {self.serving[job]}" + (f" ({', '.join(details)})" if details else "")

    @classmethod
    def of(
        cls, device: Device, is_running: bool, current: Sequence[Release], last: Sequence[Night]
    ) -> "DeviceView":
        name, hello = device.name, device.hello
        # What came before it joined was said of the machine that it replaces.
        served = hello.serving if hello else {}
        current = [it for it in current if it.made_at >= device.joined_at or it.job in served]
        last = [each for each in last if (each.ended_at or 0) >= device.joined_at]
        return cls(
            name=name,
            connected=is_running and device.connected,
            since=moment(device.heard_at),
            version=hello.version if hello else None,
            profile=str(hello.profile.get("name"))[:64] if hello else None,
            tags=device.tags,
            records=hello.holdings if hello else {},
            bytes_up=device.bytes_up,
            bytes_down=device.bytes_down,
            notices=device.all_notices(),
            serving=served,
            ratios={each.job: each.ratios.get(name, 0.0) for each in current},
            pruned={each.job.name: each.pruned[name] for each in last if name in each.pruned},
            limits={each.job.name: each.limits[name] for each in last if name in each.limits},
            groups={each.job: each.lineup.groups.get(name) for each in current},
            sat_out={each.job.name: each.absences[name] for each in last if name in each.absences},
            trouble=hello.trouble if hello else {},
        )


def devices_now(store: Store) -> list[Device]:
    """A running night notices that a device is gone minutes before its record says so."""
    gone = set(wait.gone) if (wait := store.wait()) else set()
    return [it.with_(connected=False) if it.name in gone else it for it in store.devices()]


def devices_of(store: Store, is_running: bool = True) -> list[DeviceView]:
    jobs = store.jobs()
    current = [each for job in jobs if (each := store.current_release(job.name))]
    last = [night for job in jobs if (night := store.last_night(job.name))]
    devices = sorted(devices_now(store), key=lambda each: natural_order(each.name))
    return [DeviceView.of(device, is_running, current, last) for device in devices]


class StatusView(Value):
    """The whole fleet at one moment: its devices, its jobs and the running night."""

    running: bool
    devices: list[DeviceView]
    jobs: list[JobView]
    night: OpenNightView | None

    @classmethod
    def of(cls, store: Store, is_running: bool, now: float) -> "StatusView":
        night = None
        if nights := store.open_nights():
            night = OpenNightView(**dict(NightView.of(nights[0])), waiting_for=store.awaited())
        jobs = [JobView.of(job, store, now) for job in store.jobs()]
        return cls(
            running=is_running, devices=devices_of(store, is_running), jobs=jobs, night=night
        )
