"""How much of the model each device of a night prunes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from coordinator.records import Job
from firmware_profiles.fitting import fit
from firmware_profiles.needs import Workload
from firmware_profiles.profile import Profile
from nightfleet_core.models.pruning import MAX_RATIO
from nightfleet_core.plugins import make_method, make_task
from nightfleet_core.terms import Offer
from nightfleet_core.values import Json


@dataclass(frozen=True)
class Ratios:
    by_device: dict[str, float]  # one that is missing here prunes nothing
    limits: dict[str, str]  # what rules out a smaller one
    left_out: dict[str, str]  # devices that fit at no ratio, each with the reason


def choose_ratios(
    job: Job, offers: Mapping[str, Offer], profiles: Mapping[str, Profile], agreed: Json
) -> Ratios:
    """What the night has `agreed`, such as an image's shape, overrules a device's own."""
    ratios, work = Ratios({}, {}, {}), workload(job)
    for device, profile in profiles.items():
        offer = offers[device]
        details = {key: agreed.get(key, own) for key, own in offer.details.items()}
        found = fit(profile, replace(work, examples=offer.examples, details=details))
        # One that cannot train at any ratio still serves, and gets the smallest model for that.
        ratios.by_device[device] = MAX_RATIO if found.ratio is None else found.ratio
        if found.limit is not None:
            ratios.limits[device] = found.limit
        if found.ratio is None:
            ratios.left_out[device] = found.why_not()
    return ratios


def workload(job: Job) -> Workload:
    task, method = make_task(job.task, job.settings), make_method(job.method, job.method_settings)
    return Workload(task, method, job.rounds, job.window_minutes, job.deadline_seconds)
