"""Makes releases, and brings each device to the current one whenever it is seen to differ."""

from collections.abc import Iterable, Mapping, Sequence

from coordinator.records import Device, Night, Release
from coordinator.rules.effects import Effects
from coordinator.rules.link_budget import profiles_of
from nightfleet_core.protocol.messages import Serve, Withdraw
from nightfleet_core.storage.blobs import Blob

MAX_NUMBERS_SKIPPED = 10_000  # on a device's word


def candidate_of(night: Night, number: int) -> Release:
    """The release that a night's scored weights are, or would have been."""
    assert night.blueprint is not None and night.kit is not None
    return Release(
        job=night.job.name,
        task=night.job.task,
        number=number,
        night=night.number,
        made_at=night.ended_at or 0.0,
        blueprint=night.blueprint,
        plan=night.kit.plan,
        graph=night.kit.graphs["release"],
        int8=night.kit.graphs.get("int8"),
        frozen=night.kit.frozen,
        origin=night.job.origin,
        lineup=night.lineup,
        # A device that was away tonight is no stronger than it was before.
        ratios=(night.base.ratios if night.base else {}) | night.ratios,
        tags=night.job.tags,
        devices=len(night.took_part),
        metrics=night.metrics,
    )


def serve_order(release: Release, device: str | None) -> Serve | None:
    """None if the release has no weights for the device, as when all stay at home."""
    if (weights := release.lineup.of(device)) is None:
        return None
    return Serve(
        job=release.job,
        release=release.number,
        night=release.night,
        plan=release.plan,
        graph=release.graph,
        int8=release.int8,
        frozen=release.frozen,
        weights=weights,
        ratio=release.ratios.get(device or "", 0.0),
        at_home=device in release.lineup.home,
    )


def release_due(device: Device, release: Release) -> Serve | None:
    """The order that the device has yet to carry out, if any."""
    hello = device.hello
    if hello is None or hello.serving.get(release.job) == release.number:
        return None
    if hello.holdings and release.task not in hello.holdings:
        return None  # it is in the fleet for another task
    if not set(release.tags) <= set(device.tags):
        return None
    order = serve_order(release, device.name)
    if order is not None and device.name not in release.ratios:
        for profile in profiles_of([device]).values():  # it joined since the release's night
            order = order.with_(ratio=profile.least_ratio)
    return order


class Releases:
    """Makes releases, and keeps each device serving its jobs' current ones."""

    def __init__(self, effects: Effects) -> None:
        self.current: dict[str, Release] = {}
        self.blobs: set[Blob] = set()  # of each release that a rollback may reach
        self._effects = effects
        self._released_jobs: set[str] = set()
        self._withdrawn: set[tuple[str, int]] = set()
        self._newest_number: dict[str, int] = {}

    def load(self, releases: Sequence[Release], used: Mapping[str, int] = {}) -> None:
        """Take all stored releases, oldest first, and by job a number that is `used` already."""
        self.current = {}
        self._withdrawn = {(each.job, each.number) for each in releases if each.withdrawn}
        self.keep_files_of(releases)
        for job, number in used.items():
            self._use(job, number)
        for release in releases:
            self._use(release.job, release.number)
            self._released_jobs.add(release.job)
            if not release.withdrawn:
                self.current[release.job] = release

    def keep_files_of(self, releases: Iterable[Release]) -> None:
        self.blobs = {blob for each in releases if not each.withdrawn for blob in each.blobs()}

    def make(self, night: Night, fleet: Iterable[Device]) -> Release:
        job = night.job.name
        # A coordinator that was put back from a copy has forgotten numbers that devices serve.
        reach = self._newest_number.get(job, 0) + MAX_NUMBERS_SKIPPED
        for device in fleet:
            if device.hello is not None and (served := device.hello.serving.get(job, 0)) < reach:
                self._use(job, served)
        self._released_jobs.add(job)
        self._newest_number[job] = self._newest_number.get(job, 0) + 1
        self.current[job] = candidate_of(night, self._newest_number[job])
        self.blobs.update(self.current[job].blobs())
        self._effects.store.append(self.current[job])
        return self.current[job]

    def update(self, device: Device) -> None:
        for release in self.current.values():
            if serve := release_due(device, release):
                self._effects.send.append((device.name, serve))
        for job, number in device.hello.serving.items() if device.hello else ():
            if job in self._released_jobs and self._has_nothing_for(device, job, number):
                self._effects.send.append((device.name, Withdraw(job=job)))

    def _has_nothing_for(self, device: Device, job: str, served: int) -> bool:
        """The job is removed, or rolled back to a release from before the device had a model."""
        if (current := self.current.get(job)) is None:
            return True
        return (job, served) in self._withdrawn and current.lineup.of(device.name) is None

    def _use(self, job: str, number: int) -> None:
        self._newest_number[job] = max(number, self._newest_number.get(job, 0))
