"""How much of the model each device of a night prunes, and who fits at no ratio."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from coordinator.records import Device, Job, Night
from coordinator.rules.link_budget import profiles_of
from coordinator.rules.poll import describe_absences, quorum_of
from firmware_profiles.fitting import fit
from firmware_profiles.needs import Workload
from firmware_profiles.profile import Profile
from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import Sized
from nightfleet_core.models.costs import Costs
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.pruning import MAX_RATIO
from nightfleet_core.plugins import find_method, make_method, make_task
from nightfleet_core.privacy.floor import is_enough
from nightfleet_core.terms import Offer

MISSED_DEADLINES = "missed deadlines"

_HONOURED = (
    0.75  # a ratio that drops less than this part of its own share of weights is remarked on
)


@dataclass(frozen=True)
class Ratios:
    """How much of the model each device of a night prunes."""

    by_device: dict[str, float]  # one that is missing here prunes nothing
    limits: dict[str, str]  # what rules out a smaller one
    left_out: dict[str, str]  # devices that fit at no ratio, each with the reason


def with_ratios(
    night: Night, devices: Sequence[Device], costs: Costs, layout: Layout | None = None
) -> Night:
    """The night with a ratio for each device that offered, and without those that none fits."""
    assert night.terms is not None
    job, agreed = night.job, night.terms.details
    # What the night has agreed, such as an image's shape, overrules a device's own.
    offers = {
        name: offer.with_(details={key: agreed.get(key, own) for key, own in offer.details.items()})
        for name, offer in night.offers.items()
    }
    ratios = choose_ratios(job, offers, fitted_profiles(job, devices), costs, layout)
    left_out = {name: why for name, why in ratios.left_out.items() if name in night.devices}
    taken = tuple(name for name in night.devices if name not in left_out)
    slowed = {
        each.name: MISSED_DEADLINES
        for each in devices
        if _least_ratio(job, each) == ratios.by_device.get(each.name)
        and _least_ratio(job, each) > profiles_of([each])[each.name].least_ratio
    }
    chosen = {name: ratio for name in taken if (ratio := ratios.by_device.get(name))}
    whole = Sized(costs, 0.0).weights or 1
    shares = {ratio: 1 - Sized(costs, ratio).weights / whole for ratio in {*chosen.values()}}
    has_no_sum = find_method(job.method).stays_home or not is_enough(map(night.crowd_of, taken))
    return night.with_(
        devices=taken,
        eligible=night.eligible - len(left_out),
        absences=night.absences | left_out,
        ratios=ratios.by_device,
        pruned={name: round(shares[ratio], 3) for name, ratio in chosen.items()},
        limits=ratios.limits | slowed,
        few={name: crowd for name, crowd in night.few.items() if name not in left_out},
        is_apart=job.is_secure and has_no_sum,
        remark=f"{night.remark} {_shortfall(shares, costs)}".strip(),
    )


def _shortfall(shares: Mapping[float, float], costs: Costs) -> str:
    """Words for a ratio that the model cannot honour, if any device has one."""
    if not shares or shares[ratio := max(shares)] >= _HONOURED * ratio:
        return ""
    said = f"Ratio {ratio:g} prunes only {shares[ratio]:.0%} of the model's weights."
    if not costs.widths:
        said = f"Ratio {ratio:g} prunes nothing, since the model has no prunable layer."
    for layer, why in list(costs.left_out.items())[:1]:
        said += f" `{layer}` stays whole: {why.partition(' It is ')[0]}"
    return said


def choose_ratios(
    job: Job,
    offers: Mapping[str, Offer],
    profiles: Mapping[str, Profile],
    costs: Costs,
    layout: Layout | None = None,
) -> Ratios:
    ratios, work = Ratios({}, {}, {}), replace(workload(job), costs=costs, layout=layout)
    for device, profile in profiles.items():
        offer = offers[device]
        found = fit(profile, replace(work, examples=offer.examples, details=offer.details))
        # One that cannot train at any ratio still serves, and gets the smallest model for that.
        ratios.by_device[device] = MAX_RATIO if found.ratio is None else found.ratio
        if found.limit is not None:
            ratios.limits[device] = found.limit
        if found.ratio is None:
            ratios.left_out[device] = found.why_not(is_prunable=work.is_prunable)
    return ratios


def fitted_profiles(job: Job, devices: Iterable[Device]) -> dict[str, Profile]:
    """A device that has missed deadlines prunes more than its own profile asks."""
    known = {device.name: device for device in devices}
    return {
        name: profile.with_(least_ratio=max(profile.least_ratio, _least_ratio(job, known[name])))
        for name, profile in profiles_of(known.values()).items()
    }


def _least_ratio(job: Job, device: Device) -> float:
    return device.least_ratios.get(job.name, 0.0)


def workload(job: Job) -> Workload:
    task, method = make_task(job.task, job.settings), make_method(job.method, job.method_settings)
    return Workload(task, method, job.rounds, job.window_minutes, job.deadline_seconds)


def without(left_out: Mapping[str, str], offers: Mapping[str, Offer]) -> dict[str, Offer]:
    if not (rest := {device: offers[device] for device in offers if device not in left_out}):
        raise Refusal(f"No device can take part. {describe_absences(left_out)}")
    return rest


def check_quorum(night: Night) -> None:
    """Those that were left out offered too, so the quorum may now be out of reach."""
    count, quorum = len(night.devices), quorum_of(night.eligible, night.job.quorum)
    if not count:
        raise Refusal(f"No device can take part. {describe_absences(night.absences)}")
    if count < quorum:
        raise Refusal(
            f"Only {count} devices can take part, and the night needs {quorum}. "
            f"{describe_absences(night.absences)}"
        )
