"""What a night settles from its devices' offers."""

from collections.abc import Iterable, Mapping

from coordinator.records import Device, Night
from coordinator.rules.absences import describe_absences
from coordinator.rules.link_budget import profiles_of
from coordinator.rules.ratios import choose_ratios
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import AnyTask
from nightfleet_core.terms import Agreement, Offer, Terms
from nightfleet_core.workdays import look_up_calendar


def worth_asking(devices: Iterable[Device], task: str) -> tuple[str, ...]:
    """All but the absent devices that are known to have no records for the task."""
    return tuple(
        sorted(
            device.name
            for device in devices
            if device.connected or device.hello is None or task in device.hello.holdings
        )
    )


def settle(
    night: Night, task: AnyTask, offers: Mapping[str, Offer], fleet: Mapping[str, Device]
) -> Night:
    """The night with its devices, their ratios, the terms and the model."""
    ratios = choose_ratios(night.job, offers, profiles_of(fleet[device] for device in offers))
    able = {device: offers[device] for device in offers if device not in ratios.left_out}
    agreement = task.agree(able) if able else Agreement()
    left_out = ratios.left_out | agreement.left_out
    if not (taken := {device: able[device] for device in able if device not in left_out}):
        raise Refusal(f"No device can take part. {describe_absences(left_out)}")

    calendar = look_up_calendar(
        task.settings.country,
        min(offer.first for offer in taken.values()),
        max(offer.last for offer in taken.values()),
    )
    terms = Terms(seed=night.job.seed, calendar=calendar, details=agreement.details)
    return night.with_(
        devices=tuple(taken),
        eligible=night.eligible - len(left_out),
        absences=night.absences | left_out,
        ratios=ratios.by_device,
        terms=terms,
        blueprint=task.blueprint(terms),
    )
