"""How much of the model each device of a night prunes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from coordinator.records import Job
from firmware_profiles.fitting import fit
from firmware_profiles.needs import Workload
from firmware_profiles.profile import Profile
from nightfleet_core.plugins import make_method, make_task
from nightfleet_core.terms import Offer


@dataclass(frozen=True)
class Ratios:
    by_device: dict[str, float]  # one that is missing here prunes nothing
    left_out: dict[str, str]  # devices that fit at no ratio, each with the reason


def choose_ratios(job: Job, offers: Mapping[str, Offer], profiles: Mapping[str, Profile]) -> Ratios:
    ratios, work = Ratios({}, {}), workload(job)
    for device, profile in profiles.items():
        offer = offers[device]
        found = fit(profile, replace(work, examples=offer.examples, details=offer.details))
        if found.ratio is None:
            ratios.left_out[device] = found.why_not()
        else:
            ratios.by_device[device] = found.ratio
    return ratios


def workload(job: Job) -> Workload:
    task, method = make_task(job.task, job.settings), make_method(job.method, job.method_settings)
    return Workload(task, method, job.rounds, job.window_minutes, job.deadline_seconds)
