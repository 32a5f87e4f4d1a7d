"""How much of the model each device of a night prunes."""

from collections.abc import Mapping
from dataclasses import dataclass

from coordinator.records import Job
from firmware_profiles.profile import Profile
from nightfleet_core.terms import Offer


@dataclass(frozen=True)
class Ratios:
    by_device: dict[str, float]  # one that is missing here prunes nothing
    left_out: dict[str, str]  # devices that fit at no ratio, each with the reason


def choose_ratios(job: Job, offers: Mapping[str, Offer], profiles: Mapping[str, Profile]) -> Ratios:
    return Ratios({device: profile.least_ratio for device, profile in profiles.items()}, {})
