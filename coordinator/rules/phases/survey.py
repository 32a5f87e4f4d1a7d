"""The start of a night: whom it asks, and the ratios and terms that their offers settle."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from coordinator.records import Device, Job, Night
from coordinator.rules.link_budget import profiles_of
from coordinator.rules.phases.phase import Phase, Step, Steps
from coordinator.rules.poll import describe_absences
from firmware_profiles.fitting import fit
from firmware_profiles.needs import Workload
from firmware_profiles.profile import Profile
from nightfleet_core.errors import Refusal
from nightfleet_core.models.pruning import MAX_RATIO
from nightfleet_core.plugins import AnyTask, find_method, make_method, make_task, replacing_package
from nightfleet_core.privacy.floor import LEAST_CROWD, is_enough
from nightfleet_core.protocol import messages as m
from nightfleet_core.terms import Offer, Terms
from nightfleet_core.values import Json
from nightfleet_core.workdays import look_up_calendar

SURVEY_SECONDS = 90.0
LONG_GONE_SECONDS = 7 * 86_400
MISSED_DEADLINES = "missed deadlines"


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
        # Those that were left out offered too, so the quorum may now be out of reach.
        if len(night.devices) < self.quorum:
            raise Refusal(
                f"Only {len(night.devices)} devices can take part, and the night needs "
                f"{self.quorum}. {describe_absences(night.absences)}"
            )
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


@dataclass(frozen=True)
class Ratios:
    """How much of the model each device of a night prunes."""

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
