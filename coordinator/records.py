"""What the coordinator stores: jobs, nights, releases and devices."""

from datetime import time
from typing import Literal

from pydantic import Field

from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.models.graphs import Blueprint, Layout
from nightfleet_core.privacy.budget import MAX_NIGHTS, Budget, Spending
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol.messages import Brief, Hello, Kit, Patch, Tally, Turn
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.terms import Offer, Terms
from nightfleet_core.values import Json, Value

Metrics = dict[str, float]
State = Literal["waiting", "survey", "compiling", "training", "scoring", "trial"]
Outcome = Literal["released", "held", "failed"]
Aggregation = Literal["mean", "secure", "clipped", "trimmed", "median"]
OUTCOMES = ("released", "held", "failed")
CANCELLED = "It was cancelled."


class Start(Value):
    """The checkpoint that a job starts from."""

    file: str  # its name, for messages
    weights: Blob  # the coordinator's own copy
    without: tuple[str, ...] = ()  # parts of the model that stay as they are built


class Job(Value):
    """A standing order to train one task by one method, every night."""

    name: str
    task: str
    settings: Json  # only those that the operator gave
    method: str
    method_settings: Json = {}
    tuning: Json = {}  # those fields of a `Tuning` that the operator gave
    start: Start | None = None
    rounds: int = Field(ge=1, le=10_000)
    seed: int = Field(0, ge=0, lt=2**32)
    at: time = time(2, 0)
    timezone: str = "UTC"
    window_minutes: int = Field(240, ge=1, le=1380)
    quorum: float = Field(0.5, gt=0, le=1)  # the share of devices that must answer
    deadline_seconds: float = Field(900, gt=0, le=86_400)  # of one round
    exchange_wait_seconds: float = Field(10, gt=0, le=3600)
    sample: int | None = Field(None, ge=1)  # how many devices a round needs; else all
    spare: float = Field(0.3, ge=0, le=10)  # the share by which it asks more than that
    tags: tuple[str, ...] = ()  # only devices that have them all take part
    aggregation: Aggregation = "secure"
    privacy: Budget | None = None
    compress: bool = False  # whether weights travel as rounded changes
    fleet_only: bool = False  # whether devices serve its model even where another is better
    paused: bool = False
    scheduled_since: float = 0.0  # no night is made up from before this moment

    @property
    def is_secure(self) -> bool:
        return self.aggregation == "secure"

    @property
    def origin(self) -> str:
        """The same for as long as the job starts from the same weights."""
        return " ".join([self.start.weights.sha256, *self.start.without]) if self.start else ""

    def learns_as(self, other: "Job") -> bool:
        fields = {"settings", "method", "method_settings", "privacy"}
        is_alike = self.model_dump(include=fields) == other.model_dump(include=fields)
        return is_alike and self.origin == other.origin

    def blobs(self) -> list[Blob]:
        return [self.start.weights] if self.start else []


class Release(Value):
    """A numbered model that passed a night's gate, with all that devices need to serve it."""

    job: str
    task: str
    number: int
    night: int
    made_at: float
    blueprint: Blueprint
    plan: Blob
    graph: Blob
    int8: Blob | None = None
    frozen: Blob | None = None
    origin: str = ""  # its job's
    lineup: Lineup
    ratios: dict[str, float]
    devices: int
    metrics: Metrics
    tags: tuple[str, ...] = ()  # only devices that have them all are sent it
    withdrawn: bool = False  # by a rollback, or with its job

    def blobs(self) -> list[Blob]:
        return [
            self.plan,
            self.graph,
            *filter(None, (self.int8, self.frozen)),
            *self.lineup.blobs(),
        ]


class Night(Value):
    """One run of a job, with all that is needed to go on from the start of its open round."""

    number: int  # counts the nights of all jobs
    name: str  # the local date, or "run 3" for a night started by hand
    job: Job
    state: State | Outcome = "waiting"
    round: int = 0
    attempt: int = 0
    dawn: float | None = None  # when its window ends; no round starts after that
    started_at: float | None = None
    ended_at: float | None = None

    # Settled by the survey and the compiler
    brief: Brief | None = None
    devices: tuple[str, ...] = ()
    eligible: int = 0  # devices that could have taken part; the quorum is a share of these
    offers: dict[str, Offer] = {}  # kept only until the model is compiled and the ratios chosen
    ratios: dict[str, float] = {}
    pruned: dict[str, float] = {}  # by device with a ratio, the share of the weights that it drops
    limits: dict[str, str] = {}  # by device, what rules out a smaller ratio
    few: dict[str, int] = {}  # the crowds of those devices whose own is below the floor
    is_apart: bool = False  # whether no sum can be made, so that all weights stay at home
    terms: Terms | None = None
    blueprint: Blueprint | None = None
    layout: Layout | None = None
    kit: Kit | None = None
    untrained: Blob | None = None
    base: Release | None = None  # the release that the night starts from
    exchange_every: int = 1
    remark: str = ""  # what the operator should know, whatever the outcome

    # Learned so far
    lineup: Lineup = Lineup()
    patches: dict[str, Patch] = {}  # that lead to its models, by their hashes
    all_judge: bool = False  # whether each device judges for itself, since scores make no sum
    took_part: tuple[str, ...] = ()
    absences: dict[str, str] = {}  # the latest cause for each device that missed something
    late: tuple[str, ...] = ()  # devices that missed a deadline, and have not kept up since
    testers: tuple[str, ...] = ()  # the few that try the candidate first
    by_round: dict[int, Metrics] = {}
    heard_by_round: dict[int, int] = {}  # how many updates each round combined
    rounds_by_device: dict[str, int] = {}  # in how many rounds each one's update counted
    groups_by_round: dict[int, int] = {}  # how many each round left, under a method that groups
    drifted: tuple[str, ...] = ()
    rival_metrics: Metrics = {}
    baseline_metrics: Metrics = {}
    by_device: dict[str, Metrics] = {}  # the candidate's, on each device's held-out records
    baseline_by_device: dict[str, Metrics] = {}
    figures: dict[str, Tally] = {}  # those of `day.fleet_figures`, summed over the devices
    alone_by_device: dict[str, float] = {}  # each one's gain over training alone, if not secure
    release: int | None = None
    reason: str = ""

    @property
    def turn(self) -> Turn:
        return Turn(self.number, self.attempt, self.round)

    @property
    def metrics(self) -> Metrics:
        """Of the newest weights on held-out records, once they are scored."""
        return self.by_round.get(self.round - 1, {})

    @property
    def is_over(self) -> bool:
        return self.state in OUTCOMES

    @property
    def is_cancelled(self) -> bool:
        """To programs it has failed, but nothing is wrong."""
        return self.state == "failed" and self.reason.startswith(CANCELLED)

    def learns_as(self, earlier: Brief) -> bool:
        """Whether an earlier night's weights mean the same, however they were made and summed."""
        aside = {"needs", "timezone", "shows_updates", "tuning", "is_own_method"}
        now = self.brief and self.brief.model_dump(exclude=aside)
        return earlier.model_dump(exclude=aside) == now

    def weights_of(self, device: str) -> Blob:
        assert self.untrained is not None, "the model is compiled"
        return self.lineup.of(device) or self.untrained

    def crowd_of(self, device: str) -> int:
        return self.few.get(device, LEAST_CROWD)

    def is_past_dawn(self, now: float) -> bool:
        return self.dawn is not None and now >= self.dawn

    def ended(self, outcome: Outcome, reason: str, now: float) -> "Night":
        reason = f"{reason} {self.remark}".strip()
        return self.with_(state=outcome, reason=reason, ended_at=now, offers={})

    def in_words(self) -> str:
        if self.is_cancelled:
            return "Cancelled: devices keep what they serve."
        devices = "1 device" if len(self.devices) == 1 else f"{len(self.devices)} devices"
        return {
            "waiting": "Waiting for its turn.",
            "survey": "Asking the devices what they can bring.",
            "compiling": "Compiling the model, which takes a while the first time.",
            "training": f"Round {self.round} of {self.job.rounds} on {devices}.",
            "scoring": "Scoring the candidate on held-out records.",
            "trial": "Trying the candidate on a few devices.",
            "released": f"Release {self.release} is out. {self.reason}",
            "held": f"Held: devices keep what they serve. {self.reason}",
            "failed": f"Failed: devices keep what they serve. {self.reason}",
        }[self.state]

    def blobs(self) -> list[Blob]:
        kit = [*self.job.blobs(), *(self.kit.blobs() if self.kit else [])]
        changes = [patch.change for patch in self.patches.values()]
        return [*kit, *([self.untrained] if self.untrained else []), *self.lineup.blobs(), *changes]

    def patches_to(self, *models: Blob) -> tuple[Patch, ...]:
        wanted = dict.fromkeys(model.sha256 for model in models)
        return tuple(self.patches[each] for each in wanted if each in self.patches)


class Wait(Value):
    """Whose answers the running night is waiting for, and for how long."""

    night: int
    awaited: tuple[str, ...]
    gone: tuple[str, ...]  # those of them that show no sign of life
    answered: int
    needed: int
    ends_at: float


class Device(Value):
    """What the coordinator knows of one enrolled device."""

    name: str
    hello: Hello | None = None
    connected: bool = False
    heard_at: float | None = None
    bytes_up: int = 0  # since it joined, as of the last night's end
    bytes_down: int = 0
    notices: dict[str, str] = {}  # what the coordinator has found wrong with it, by subject
    least_ratios: dict[str, float] = {}  # by job; raised when it proves too slow
    spent: dict[str, tuple[Spending, ...]] = {}  # by task: a copy of its privacy ledger
    tags: tuple[str, ...] = Field((), exclude=True)  # commands write them, in their own column
    joined_at: float = Field(
        0.0, exclude=True
    )  # likewise; tells it from a machine that it replaced

    def spent_with(
        self, task: str, newest: Spending, now: float
    ) -> dict[str, tuple[Spending, ...]]:
        others = [
            each for each in self.spent.get(task, ()) if each.id != newest.id and each.until > now
        ]
        return self.spent | {task: (*others, newest)[-MAX_NIGHTS:]}

    def all_notices(self) -> list[str]:
        if self.hello is None:
            return list(self.notices.values())
        troubles = []
        for job, why in self.hello.trouble.items():
            served, refused = self.hello.serving.get(job), self.hello.refused.get(job)
            if served and refused and served != refused:
                job = f"release {refused} of {job}, and still serves release {served}"
            troubles.append(f"It cannot serve {job}: {why}")
        return [*self.notices.values(), *self.hello.notices.values(), *troubles]
