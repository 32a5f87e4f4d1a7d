"""How often devices can afford to exchange, if the night is to fit its window."""

from collections.abc import Iterable
from dataclasses import dataclass

from pydantic import ValidationError

from coordinator.records import Device, Job, Night
from firmware_profiles.profile import Profile
from nightfleet_core.task import RoundCost

LINK_SHARE = 0.5  # of the window; computing and scoring need the rest


@dataclass(frozen=True)
class LinkBudget:
    """How often a job's devices exchange, and how long that keeps the slowest link busy."""

    exchange_every: int
    link_minutes: float  # that the slowest link is busy, in a night at that pace
    slowest: str
    window_minutes: int

    @property
    def fits(self) -> bool:
        return self.link_minutes <= LINK_SHARE * self.window_minutes


def profiles_of(devices: Iterable[Device]) -> dict[str, Profile]:
    profiles = {}
    for device in devices:
        try:
            if device.hello is not None:
                profiles[device.name] = Profile.model_validate(device.hello.profile)
        except ValidationError:
            continue  # the rounds' measured pace covers a device whose profile says nothing
    return profiles


def link_budget(job: Job, cost: RoundCost, profiles: dict[str, Profile]) -> LinkBudget:
    """The most frequent exchanges that fit; failing that, one exchanging step a round."""
    window = min(job.window_minutes, *(profile.window_minutes for profile in profiles.values()))
    for every in range(1, cost.steps + 1):
        seconds, slowest = max(
            (_round_seconds(cost, profile, every), name) for name, profile in profiles.items()
        )
        budget = LinkBudget(every, job.rounds * seconds / 60, slowest, window)
        if budget.fits:
            break
    return budget


def slowed_pace(night: Night, cost: RoundCost, round_seconds: float, now: float) -> int:
    """Halve the exchanges when rounds like the last would overrun the window."""
    if not night.is_past_dawn(now + (night.job.rounds - night.round) * round_seconds):
        return night.exchange_every
    return min(2 * night.exchange_every, cost.steps)


def _round_seconds(cost: RoundCost, profile: Profile, every: int) -> float:
    def there_and_back(size: int) -> float:
        # A profile gives no downlink, so it is taken to be as slow as the uplink.
        return profile.round_trip_ms / 1000 + 2 * size * 8 / (profile.uplink_kbps * 1000)

    exchanges = 2 * len(range(0, cost.steps, every))
    return exchanges * there_and_back(cost.summary_bytes) + there_and_back(cost.weight_bytes)
