"""What a night settles from its devices' offers."""

from collections.abc import Iterable, Mapping

from coordinator.records import Device, Job, Night
from coordinator.rules.absences import describe_absences
from coordinator.rules.link_budget import profiles_of
from coordinator.rules.ratios import choose_ratios
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask, find_method
from nightfleet_core.privacy.floor import LEAST_CROWD, is_enough
from nightfleet_core.protocol.messages import Plan
from nightfleet_core.terms import Offer, Terms
from nightfleet_core.workdays import look_up_calendar

LONG_GONE_SECONDS = 7 * 86_400
MISSED_DEADLINES = "missed deadlines"


def worth_asking(devices: Iterable[Device], job: Job) -> tuple[str, ...]:
    """All with the job's tags, but for absent ones that are known to have no records for it."""
    return tuple(
        sorted(
            device.name
            for device in devices
            if set(job.tags) <= set(device.tags)
            and (device.connected or device.hello is None or job.task in device.hello.holdings)
        )
    )


def is_long_gone(device: Device | None, now: float) -> bool:
    """Such a device is no loss to a quorum, or a fleet's dead would end by failing every night."""
    return device is None or device.heard_at is None or now - device.heard_at > LONG_GONE_SECONDS


def settle(
    night: Night,
    task: AnyTask,
    offers: Mapping[str, Offer],
    fleet: Mapping[str, Device],
    released: Plan | None,
) -> Night:
    """The night with its devices, their ratios, the terms and the model."""
    profiles, slowed = profiles_of(fleet[device] for device in offers), {}
    for device, profile in profiles.items():
        if (least := fleet[device].least_ratios.get(night.job.name, 0.0)) > profile.least_ratio:
            profiles[device], slowed[device] = profile.with_(least_ratio=least), least
    # Twice: a device that is too small for its own records must not shape the agreement, and the
    # agreed model may be larger than the one that a device's records alone would need.
    left_out = choose_ratios(night.job, offers, profiles, agreed={}).left_out
    agreement = task.agree(_without(left_out, offers))
    left_out |= agreement.left_out
    able = _without(left_out, offers)
    details = agreement.details
    if released is not None and night.learns_as(released.brief):
        details = task.carry_over(details, released.terms.details)
    ratios = choose_ratios(night.job, offers, profiles, agreed=details)
    left_out |= ratios.left_out
    taken = _without(left_out, able)

    calendar = look_up_calendar(
        task.settings.country,
        min(offer.first for offer in taken.values()),
        max(offer.last for offer in taken.values()),
    )
    job, crowds = night.job, {name: offer.crowd for name, offer in taken.items()}
    terms = Terms(seed=job.seed, calendar=calendar, has_floors=job.is_secure, details=details)
    has_no_sum = find_method(job.method).stays_home or not is_enough(crowds.values())
    return night.with_(
        devices=tuple(taken),
        eligible=night.eligible - len(left_out),
        absences=night.absences | left_out,
        ratios=ratios.by_device,
        limits=ratios.limits
        | {name: MISSED_DEADLINES for name in slowed if ratios.by_device[name] == slowed[name]},
        few={name: crowd for name, crowd in crowds.items() if crowd < LEAST_CROWD},
        is_apart=job.is_secure and has_no_sum,
        terms=terms,
        blueprint=(task.private_blueprint if job.privacy else task.blueprint)(terms),
    )


def _without(left_out: Mapping[str, str], offers: Mapping[str, Offer]) -> dict[str, Offer]:
    if not (rest := {device: offers[device] for device in offers if device not in left_out}):
        raise Refusal(f"No device can take part. {describe_absences(left_out)}")
    return rest
