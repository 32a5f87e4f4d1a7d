"""The start of a night: whom it asks, and the terms that their offers settle."""

from collections.abc import Iterable, Mapping

from coordinator.records import Device, Job, Night
from coordinator.rules.phases.phase import Phase, Step, Steps
from coordinator.rules.phases.ratios import check_quorum, choose_ratios, fitted_profiles, without
from nightfleet_core.errors import Refusal
from nightfleet_core.models.costs import Costs
from nightfleet_core.plugins import AnyTask, make_task, replacing_package
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol import messages as m
from nightfleet_core.terms import Offer, Terms
from nightfleet_core.workdays import look_up_calendar

SURVEY_SECONDS = 90.0
LONG_GONE_SECONDS = 7 * 86_400


class Waiting(Phase):
    """A night that has not begun. It finds the devices that are worth asking."""

    def run(self) -> Steps[Step]:
        yield from ()
        job = self.job
        if not (asked := worth_asking(self.context.presence.devices.values(), job)):
            raise Refusal(
                f"No device has joined, or none that {'has the tags and ' * bool(job.tags)}"
                "holds records for the task. Invite one: nightfleet coordinator invite NAME"
            )
        told = brief(job, make_task(job.task, job.settings))
        return Step(
            "done",
            self.night.with_(brief=told, devices=asked, eligible=len(asked), started_at=self.now),
        )


class Survey(Phase):
    """Asks what each device can bring, and settles who takes part on which terms."""

    @property
    def deadline(self) -> float:
        return min(self.job.deadline_seconds, SURVEY_SECONDS * self.context.presence.stretch)

    def note(self, device: str, reply: m.Reply) -> None:
        super().note(device, reply)
        if isinstance(reply, m.Declined) and reply.lacks_records:
            self.night = self.night.with_(eligible=self.night.eligible - 1)

    def run(self) -> Steps[Step]:
        # In a second try, those without records say so again.
        self.night = night = self.night.with_(eligible=len(self.night.devices))
        order = m.Survey(turn=night.turn, brief=night.brief)
        replies, poll = yield from self.ask(dict.fromkeys(night.devices, order), m.Offered)
        if self.has_crash and len(replies) < self.quorum and self.redo():
            return Step("again", self.night)
        fleet = self.context.presence.devices
        gone = sum(is_long_gone(fleet.get(name), self.now) for name in poll.awaited)
        self.night = self.night.with_(eligible=self.night.eligible - gone)
        self.note_absences(self.absences)
        if len(replies) < self.quorum:
            return self.too_few("The survey", poll)

        offers = {name: reply.offer for name, reply in replies.items() if name in fleet}
        task = make_task(self.job.task, self.job.settings)
        self.night = night = settle(self.night, task, offers, fleet, self._released_plan())
        check_quorum(night)
        return Step("done", night)

    def _released_plan(self) -> m.Plan | None:
        current, blobs = self.context.releases.current.get(self.job.name), self.context.blobs
        if current is None or not blobs.is_sound(current.plan):
            return None
        return m.Plan.model_validate_json(blobs.get(current.plan))


def brief(job: Job, task: AnyTask) -> m.Brief:
    return m.Brief(
        job=job.name,
        task=job.task,
        task_version=task.version,
        settings=task.settings.for_brief(),
        method=job.method,
        method_settings=job.method_settings,
        is_own_method=replacing_package("method", job.method) is not None,
        tuning=job.tuning,
        privacy=job.privacy,
        timezone=job.timezone,
        shows_updates=not job.is_secure,
        needs=(m.SECURE_AGGREGATION, m.FLOORS) * job.is_secure
        + (m.DIFFERENTIAL_PRIVACY,) * (job.privacy is not None)
        + (m.TUNING,) * bool(job.tuning),
    )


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
    released: m.Plan | None,
) -> Night:
    """The night with its devices, the terms and the model."""
    # A device that is too small for its own records must not shape the agreement.
    job, profiles = night.job, fitted_profiles(night.job, (fleet[name] for name in offers))
    too_small = choose_ratios(job, offers, profiles, Costs()).left_out
    agreement = task.agree(without(too_small, offers))
    left_out = too_small | agreement.left_out
    taken, details = without(left_out, offers), agreement.details
    if released is not None and night.learns_as(released.brief):
        details = task.carry_over(details, released.terms.details)
    calendar = look_up_calendar(
        task.settings.country,
        min(offer.first for offer in taken.values()),
        max(offer.last for offer in taken.values()),
    )
    terms = Terms(seed=job.seed, calendar=calendar, has_floors=job.is_secure, details=details)
    return night.with_(
        devices=tuple(taken),
        eligible=night.eligible - len(left_out),
        absences=night.absences | left_out,
        offers=dict(offers),
        few={name: offer.crowd for name, offer in taken.items() if offer.crowd < LEAST_CROWD},
        terms=terms,
        blueprint=(task.private_blueprint if job.privacy else task.blueprint)(terms),
    )
