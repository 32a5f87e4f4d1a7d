"""How a job stands, as the overview and its own page both tell it."""

from collections.abc import Sequence
from dataclasses import dataclass

from coordinator.home.database import Store
from coordinator.home.schedule import next_start
from coordinator.jobs.cautions import is_spent
from coordinator.records import Device, Job, Night, Release
from coordinator.rules.releases import release_due

_QUICK_UP_TO = 200  # devices; a larger fleet's pages cost the coordinator more


def refresh_seconds(devices: int, *, is_busy: bool = False) -> int:
    """After how long a page is drawn again."""
    return (2 if is_busy else 5) * (1 if devices <= _QUICK_UP_TO else 6)


def withdrawn_releases(store: Store, job: str) -> set[int]:
    return {each.number for each in store.releases(job) if each.withdrawn}


def outcome_of(night: Night, withdrawn: set[int]) -> str:
    """Its state, unless an operator has cancelled it or taken its release back."""
    if night.is_cancelled:
        return "cancelled"
    return "rolled back" if night.release in withdrawn else night.state


@dataclass(frozen=True)
class Standing:
    """What a job's devices serve now, how its last night went, and when the next one starts."""

    job: Job
    release: Release | None
    serving: int  # devices that say that they serve it
    behind: int  # and those that have yet to fetch it
    withdrawn: set[int]
    last: Night | None
    newest_night: int  # so that a second tap on its button starts no second night
    next_start: float | None

    @classmethod
    def of(cls, job: Job, store: Store, devices: Sequence[Device], now: float) -> "Standing":
        release = store.current_release(job.name)
        served = [each.hello.serving.get(job.name) for each in devices if each.hello]
        return cls(
            job=job,
            release=release,
            serving=served.count(release.number) if release else 0,
            behind=sum(bool(release and release_due(each, release)) for each in devices),
            withdrawn=withdrawn_releases(store, job.name),
            last=store.last_night(job.name),
            newest_night=store.newest_night(job.name),
            next_start=None if is_spent(job, devices, now) else next_start(job, now),
        )

    def outcome_of(self, night: Night) -> str:
        return outcome_of(night, self.withdrawn)

    @property
    def partial(self) -> list[tuple[str, int]]:
        """The devices that missed some of the last night's rounds, each with the rounds it had."""
        if self.last is None or self.last.job.sample:  # which asks only some in each round
            return []
        rounds, counts = len(self.last.heard_by_round), self.last.rounds_by_device.items()
        return sorted((each for each in counts if each[1] < rounds), key=lambda each: each[1])
