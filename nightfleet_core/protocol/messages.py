"""Every message of the protocol. Each is safe to lose, to delay and to receive twice.

The coordinator repeats an order until it has the answer, and a device repeats its answer whenever
the order comes again. So nothing is acknowledged, and neither side remembers what it has sent.
"""

import zlib
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from nightfleet_core.models.graphs import GraphName, Layout
from nightfleet_core.privacy.budget import MAX_NIGHTS, Budget, Spending
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.protocol.pace import MAX_STRETCH
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.terms import Holdings, Offer, Terms
from nightfleet_core.values import Json, Value

MAX_REASON_LENGTH = 1000
MAX_METRICS = 64
MAX_GRAPH_BYTES, MAX_PLAN_BYTES = 16 * 2**20, 4 * 2**20  # a graph holds no weights

MAX_PEERS = 256

# What a `Brief` may need of this version
SECURE_AGGREGATION, DIFFERENTIAL_PRIVACY = "secure aggregation", "differential privacy"
FLOORS = "floors for secure sums"
ANY_MODEL = "frozen weights, running statistics, noise or whole numbers"
TUNING = "a choice of optimiser"
ABILITIES = {SECURE_AGGREGATION, DIFFERENTIAL_PRIVACY, FLOORS, ANY_MODEL, TUNING}

Count = Annotated[int, Field(ge=0, lt=2**53)]
Ratio = Annotated[float, Field(ge=0, lt=1)]
Reason = Annotated[str, Field(max_length=MAX_REASON_LENGTH)]
Key = Annotated[str, Field(pattern="^[A-Za-z0-9+/]{43}=$")]  # X25519
Crowd = Annotated[int, Field(ge=0, le=LEAST_CROWD)]
Digest = Annotated[str, Field(pattern="^([0-9a-f]{16})?$")]  # of a sum's members
Tallied = Annotated[
    tuple[Annotated[str, Field(max_length=72)], ...], Field(max_length=4 * MAX_METRICS)
]
Verdict = Literal["better", "same", "worse", "unknown"]
Secrets = Annotated[
    dict[str, Annotated[str, Field(pattern="^([A-Za-z0-9+/]{4}){1,31}([A-Za-z0-9+/]{3}=)?$")]],
    Field(max_length=MAX_PEERS),
]


class Turn(NamedTuple):
    """Names one order and all that belongs to it. A later turn compares as greater."""

    night: int
    attempt: int  # rises when a round is done again
    round: int  # 0 is the survey, and the one after the last is the scoring


class Brief(Value):
    """What a device needs to know of a job."""

    job: str
    task: str
    task_version: int
    settings: Json
    method: str
    method_settings: Json = {}
    is_own_method: bool = False  # a user's, in place of nightfleet's of the same name
    tuning: Json = {}
    privacy: Budget | None = None
    timezone: str | None = None  # of its schedule
    shows_updates: bool = False  # only if its operator chose an aggregation that does
    # Unknown fields are skipped, so whatever an older agent must not ignore is named here.
    needs: tuple[str, ...] = ()

    @property
    def is_secure(self) -> bool:
        return SECURE_AGGREGATION in self.needs


class SumKeys(NamedTuple):
    """A device's public keys for one secure sum: one for its pads, and one for boxes of shares."""

    pad: Key
    box: Key


class Plan(Value):
    """What a device is told once for a whole night: the job, the terms and the model's layout."""

    brief: Brief
    terms: Terms
    layout: Layout
    rounds: int
    base: int | None  # the night whose release this one starts from
    first_night: int = 0  # on which the job last started afresh
    compress: bool = False  # whether an update should be a rounded change
    is_apart: bool = False  # no sum can be made tonight, so each device trains and judges alone
    is_pruned: bool = False  # by any device, so the pooled running statistics fit none
    fleet_only: bool = False  # no device serves another model than the one that it is sent


def _at_most(limit: int) -> AfterValidator:
    def check(blob: Blob) -> Blob:
        if blob.size > limit:
            raise ValueError(f"it has {blob.size:,} bytes, and the limit is {limit:,}")
        return blob

    return AfterValidator(check)


GraphFile = Annotated[Blob, _at_most(MAX_GRAPH_BYTES)]
PlanFile = Annotated[Blob, _at_most(MAX_PLAN_BYTES)]


class Kit(Value):
    """The files that a device needs all night: the plan, the graphs and any frozen weights."""

    plan: PlanFile
    graphs: dict[GraphName, GraphFile]
    frozen: Blob | None = None  # the weights that no night changes
    untrained: Blob | None = None  # from which a device starts a model of its own
    large: tuple[GraphName, ...] = ()  # the graphs that gain from threads, by their counted cost

    @property
    def lasting(self) -> list[Blob]:
        """The files that the next night is likely to need too."""
        return [*self.graphs.values(), *filter(None, (self.frozen, self.untrained))]

    def blobs(self) -> list[Blob]:
        return [self.plan, *self.lasting]


class Patch(Value):
    """A short way to some weights: whoever has `base` need fetch only `change` to have `result`."""

    base: Blob
    change: Blob
    result: Blob


class Tally(Value):
    """Sums from which the mean and its noise follow, over any number of devices."""

    count: Count = 0
    total: float = 0.0
    squares: float = 0.0

    @property
    def is_possible(self) -> bool:
        return self.total * self.total <= self.count * self.squares * (1 + 1e-6)

    def __add__(self, other: "Tally") -> "Tally":
        return self.model_copy(
            update={
                "count": self.count + other.count,
                "total": self.total + other.total,
                "squares": self.squares + other.squares,
            }
        )


Tallies = Annotated[
    dict[Annotated[str, Field(max_length=64)], Tally], Field(max_length=MAX_METRICS)
]


class Message(Value):
    """Anything that the coordinator and a device say to each other over MQTT."""

    kind: str

    def blobs(self) -> list[Blob]:
        """The files that must have arrived before this message is acted on."""
        return []


class Patched(Message):
    """A message that says how some of its files follow from earlier ones."""

    patches: tuple[Patch, ...] = Field((), max_length=MAX_PEERS)


class Carrier(Message):
    """A message with raw bytes behind its JSON."""

    payload: bytes = Field(b"", exclude=True, repr=False)


# Presence


class Hello(Message):
    """Device: how I stand. Sent on connecting, on any change, and when asked."""

    kind: Literal["hello"] = "hello"
    version: str = Field(max_length=64)
    profile: Json
    holdings: dict[str, Holdings]  # by task
    serving: dict[str, Count]  # the release, by job
    trouble: dict[str, Reason] = {}  # why a release is not served, by job
    refused: dict[str, Count] = {}  # and which release that is
    notices: dict[str, Reason] = {}  # whatever else its operator should know, by subject
    start: str = Field("", max_length=32)  # drawn at each start, which tells a clone from its twin
    home: Reason = ""  # its folder, for the commands that its operator is told to run
    addresses: tuple[HostPort, ...] = Field((), max_length=2)  # as a welcome told them

    def checksum(self) -> int:
        """Without the folder and the addresses, which not every version has."""
        return zlib.crc32(self.model_dump_json(exclude={"home", "addresses"}).encode())


def leaving(job: str, release: int) -> str:
    """The subject of the notice that a device has left a release, which did badly by day."""
    return f"left {release} {job}"


class Beat(Message):
    """Device: I am still here, and my last hello still holds."""

    kind: Literal["beat"] = "beat"
    checksum: int


class Goodbye(Message):
    """Device: I am being stopped; do not wait for me."""

    kind: Literal["goodbye"] = "goodbye"


class Removals(NamedTuple):
    """How the coordinator's list of removals stands. A device that has another asks over HTTPS."""

    digest: str  # empty for a device that is off since a restore
    spread_seconds: Annotated[int, Field(ge=0, le=86_400)]  # or a large fleet would ask at once


class Welcome(Message):
    """Coordinator: I hear you, and every night up to `ended` is over."""

    kind: Literal["welcome"] = "welcome"
    ended: Count
    wants_hello: bool = False
    clock: float | None = None  # so that a device can tell that its own is wrong
    stretch: float = Field(default=1.0, ge=1, le=MAX_STRETCH)  # of the wait between two beats
    removals: Removals | None = None
    # Of its HTTP port, now and after a move. Only for a device whose hello has others.
    addresses: tuple[HostPort, ...] = Field((), max_length=2)


# A night's orders and their answers


class Survey(Message):
    """Coordinator: what can you bring to this job tonight?"""

    kind: Literal["survey"] = "survey"
    turn: Turn
    brief: Brief


class Offered(Message):
    """Device: the span of my records."""

    kind: Literal["offered"] = "offered"
    turn: Turn
    offer: Offer


class Train(Patched):
    """Coordinator: train these weights for one round."""

    kind: Literal["train"] = "train"
    turn: Turn
    kit: Kit
    weights: Blob
    ratio: Ratio = 0.0
    untrained: Blob | None = None  # for a method that needs them
    choices: tuple[Blob, ...] = ()
    score_first: bool  # for the curve of quality by round
    exchange_every: int = Field(1, ge=1)
    at_home: bool = False  # go on from your own weights, which no sum has taken in
    is_afresh: bool = False  # the release that the night starts from has nothing for you
    features_seconds: float = Field(0.0, ge=0)  # that may go into features which are missing
    # For a private job: the coordinator's time, and its copy of the device's ledger.
    clock: float = Field(0.0, ge=0, lt=2**35)
    spent: tuple[Spending, ...] = Field((), max_length=MAX_NIGHTS)

    def blobs(self) -> list[Blob]:
        untrained = [self.untrained] if self.untrained else []
        return [*self.kit.blobs(), self.weights, *untrained, *self.choices]


class Trained(Message):
    """Device: my update. Under secure aggregation it lacks its weights, and comes with keys."""

    kind: Literal["trained"] = "trained"
    turn: Turn
    update: Blob
    change_from: Blob | None = None  # the weights of the order, if the update is compressed
    examples: int = Field(gt=0, lt=2**53)
    metrics: Tallies = {}  # of the weights that came with the order
    keys: SumKeys | None = None
    reach: float = Field(0.0, ge=0, le=2**20)  # of the change that it keeps for the secure sum
    tallied: Tallied = ()  # the metrics that it keeps for it
    spent: Spending | None = None

    def blobs(self) -> list[Blob]:
        return [self.update]


class Score(Patched):
    """Coordinator: score the candidate against the current release, or else the baseline."""

    kind: Literal["score"] = "score"
    turn: Turn
    kit: Kit
    candidate: Blob
    current: Blob | None
    ratio: Ratio = 0.0
    at_home: bool = False  # the candidate is your own weights
    current_at_home: bool = False  # and so is what you serve
    judges: bool = False  # tell only your verdict, and keep as your own whichever wins
    features_seconds: float = Field(0.0, ge=0)
    own_rounds: float = Field(0.0, ge=0, le=10_000)  # for how many rounds' steps to train alone
    wants_figures: bool = False  # of the scorecard and the choice, each summed over the floors

    def blobs(self) -> list[Blob]:
        return [*self.kit.blobs(), self.candidate, *([self.current] if self.current else [])]


class Scored(Message):
    """Device: how both did on my held-out records. If secure: keys for a sum, or my verdict."""

    kind: Literal["scored"] = "scored"
    turn: Turn
    metrics: Tallies = {}
    rival_metrics: Tallies = {}
    baseline_metrics: Tallies = {}
    excess_loss: Tally = Tally()  # the candidate's loss less its rival's, example by example
    figures: Tallies = {}  # those of `day.fleet_figures`
    keys: SumKeys | None = None
    tallied: Tallied = ()
    verdict: Verdict | None = None


class Declined(Message):
    """Device: I cannot carry out this order."""

    kind: Literal["declined"] = "declined"
    turn: Turn
    reason: Reason
    lacks_records: bool = False  # then it is no loss to a quorum
    crashed: bool = False  # then another try may go well


# A secure sum of a round's updates, or of scores


class Deal(Message):
    """Coordinator: deal shares of your secrets to these neighbours."""

    kind: Literal["deal"] = "deal"
    turn: Turn
    peers: dict[str, SumKeys] = Field(max_length=MAX_PEERS)


class Dealt(Message):
    """Device: a box of shares for each, which only it can open."""

    kind: Literal["dealt"] = "dealt"
    turn: Turn
    boxes: Secrets


class Conceal(Message):
    """Coordinator: your neighbours' boxes; send this share of your update, under pads."""

    kind: Literal["conceal"] = "conceal"
    turn: Turn
    boxes: Secrets
    tallied: Tallied | None = None  # the metrics to add, if they are not just yours
    share: float = Field(1.0, gt=0, le=1)
    unit: float = Field(1.0, gt=0)
    width: Literal[1, 2, 4] = 4  # in bytes
    left_out: Blob | None = None  # a bit for each weight: whether too few devices kept it

    def blobs(self) -> list[Blob]:
        return [self.left_out] if self.left_out else []


class Concealed(Message):
    """Device: under pads and little-endian, my changes to weights, tallies and statistics."""

    kind: Literal["concealed"] = "concealed"
    turn: Turn
    update: Blob

    def blobs(self) -> list[Blob]:
        return [self.update]


class Reveal(Message):
    """Coordinator: these neighbours are in the sum, and the others dropped out."""

    kind: Literal["reveal"] = "reveal"
    turn: Turn
    summed: tuple[str, ...] = Field(max_length=MAX_PEERS)


class Revealed(Message):
    """Device: for each, my share of the one secret that takes its pads off the sum."""

    kind: Literal["revealed"] = "revealed"
    turn: Turn
    shares: Secrets


# Exchanges inside a round


class Part(Carrier):
    """Device: my part, as float32. If secure: first a key and a bond, then padded."""

    kind: Literal["part"] = "part"
    turn: Turn
    index: Count


class Sum(Carrier):
    """Coordinator: the sum of all parts, yours included; or the keys to pad with from now on."""

    kind: Literal["sum"] = "sum"
    turn: Turn
    index: Count
    keys: tuple[Key, ...] = Field((), max_length=MAX_PEERS)
    members: Digest = ""  # who all pad from now on
    goes_alone: bool = False  # no further sum would be safe, so finish this order without any


class Excused(Message):
    """Coordinator: this round went on without you."""

    kind: Literal["excused"] = "excused"
    turn: Turn


# Releases


class Serve(Message):
    """Coordinator: serve this release from now on."""

    kind: Literal["serve"] = "serve"
    job: str
    release: Count
    night: Count
    plan: PlanFile
    graph: GraphFile
    int8: GraphFile | None = None  # for a device that found it better
    frozen: Blob | None = None
    weights: Blob
    ratio: Ratio = 0.0
    at_home: bool = False  # with your own weights in place of these

    @property
    def graphs(self) -> list[Blob]:
        return [self.graph, *([self.int8] if self.int8 else [])]

    def blobs(self) -> list[Blob]:
        return [self.plan, *self.graphs, self.weights, *([self.frozen] if self.frozen else [])]


class Trial(Message):
    """Coordinator: would this candidate load and answer in time? Do not serve it yet."""

    kind: Literal["trial"] = "trial"
    turn: Turn
    candidate: Serve

    def blobs(self) -> list[Blob]:
        return self.candidate.blobs()


class Tried(Message):
    """Device: the candidate of the trial would load and answer in time."""

    kind: Literal["tried"] = "tried"
    turn: Turn


class Withdraw(Message):
    """Coordinator: this job is removed; stop serving it."""

    kind: Literal["withdraw"] = "withdraw"
    job: str


# Exchanges by day


class SummaryWanted(Message):
    """Device, and from the coordinator to its peers: summarise this moment under this release."""

    kind: Literal["summary_wanted"] = "summary_wanted"
    request: Count
    job: str
    release: Count
    key: str = Field(max_length=200)
    is_secure: bool = False  # then the coordinator starts with `Muster`


class Muster(Message):
    """Coordinator: would you join a secure sum of this moment's summaries?"""

    kind: Literal["muster"] = "muster"
    wanted: SummaryWanted


class Mustered(Message):
    """Device: with this key, and these many stations; or, without a key, not at all."""

    kind: Literal["mustered"] = "mustered"
    request: Count
    key: Key | None = None
    crowd: Crowd = 0
    bound_to: Digest = ""  # the only members with which it will, having done so before


class PadSummary(Message):
    """Coordinator: send that summary, under pads with these neighbours."""

    kind: Literal["pad_summary"] = "pad_summary"
    request: Count
    keys: tuple[Key, ...] = Field(max_length=MAX_PEERS)
    members: Digest


class Summarised(Carrier):
    """Each peer, and from the coordinator to the asker: the summary of so many devices."""

    kind: Literal["summarised"] = "summarised"
    request: Count
    devices: Count
    members: Digest = ""  # of a secure sum, which may hold the asker's own summary


# Diagnosis from afar


class Finding(Value):
    """The result of one of the doctor's checks, with the fix if it failed."""

    check: str
    passed: bool
    found: str
    fix: str = ""


class Diagnose(Message):
    """Coordinator: run your doctor."""

    kind: Literal["diagnose"] = "diagnose"


class Diagnosis(Message):
    """Device: what it found, and the end of my log without imports or anything quoted."""

    kind: Literal["diagnosis"] = "diagnosis"
    findings: list[Finding]
    log: list[str]


# Transfers


class Want(Message):
    """Either side: send me the chunks of this file that start at these offsets."""

    kind: Literal["want"] = "want"
    blob: Blob
    offsets: list[Count] = Field(max_length=16)


class Chunk(Carrier):
    """Either side: a piece of a file."""

    kind: Literal["chunk"] = "chunk"
    blob: Blob
    offset: Count
    is_compressed: bool = False


SumStep = Deal | Conceal | Reveal
Order = Survey | Train | SumStep | Score | Trial
Reply = Offered | Trained | Dealt | Concealed | Revealed | Scored | Tried | Declined
Upload = Trained | Concealed

AnyMessage = Annotated[
    Hello
    | Beat
    | Goodbye
    | Welcome
    | Order
    | Reply
    | Part
    | Sum
    | Excused
    | Serve
    | Withdraw
    | SummaryWanted
    | Muster
    | Mustered
    | PadSummary
    | Summarised
    | Diagnose
    | Diagnosis
    | Want
    | Chunk,
    Field(discriminator="kind"),
]
