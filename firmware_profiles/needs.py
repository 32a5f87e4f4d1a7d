"""What a night asks of a device, at one ratio.

The factors are fitted to measurements, and benchmarks/pruning.py holds them against real agents.
"""

from dataclasses import dataclass, field

from firmware_profiles.profile import MB, Profile
from nightfleet_core.footprint import FLOAT_BYTES, Footprint, footprint_of
from nightfleet_core.methods.method import Method
from nightfleet_core.methods.mscfl.signature import MAX_BATCHES
from nightfleet_core.models.costs import Costs
from nightfleet_core.models.graphs import Layout
from nightfleet_core.plugins import AnyTask
from nightfleet_core.values import Json

_AGENT_BYTES = 155 * MB  # the agent and the night's process, before any record or graph
_SUSTAINED = 0.85  # the share of its probed rate that a core keeps up over a night
_WHOLE_COPIES, _TRAINED_COPIES = 6, 18  # of the weights in memory: as sent, and as trained
# The same for a large model, whose steps' memory is given back before its weights are handled.
_STEPPING_COPIES, _HANDLED_COPIES = (2, 3), 14
_OPTIMISER_WORK = 170  # for each weight, in each step
_NIGHT_WORK = 1.5e11  # of starting the night's process, and of opening the release
_ROUND_WORK, _TRANSFER_WORK = 1e9, 3000  # for a round's messages and records, and for each weight
# For each kept weight: to check, pack and store it, in each round and some times more at the end.
_HANDLING_WORK, _LAST_HANDLINGS = 2e4, 3
_GRAPH_BYTES = 64 * 1024
_SCORED_ROUNDS, _LAST_SCORES = 10, 2  # along the night; then the candidate and its rival


@dataclass(frozen=True)
class Workload:
    """The work that a job's night asks of one device."""

    task: AnyTask
    method: Method
    rounds: int
    window_minutes: float
    deadline_seconds: float
    examples: int | None = None
    details: Json = field(default_factory=dict)
    costs: Costs = field(default_factory=Costs)  # of its model, once that is compiled
    layout: Layout | None = None  # likewise

    @property
    def is_prunable(self) -> bool:
        """As far as is known: a model that is not compiled yet may be."""
        return bool(self.costs.widths or not self.costs.graphs)

    def footprint(self, ratio: float, cores: int = 1) -> Footprint:
        stated = self.task.footprint(ratio, self.examples, self.details)
        return stated or footprint_of(
            self.costs, self.task.usage(self.examples, self.details), ratio, cores
        )


@dataclass(frozen=True)
class Needs:
    """The memory, time and data that one night is estimated to take on one device."""

    memory_mb: float
    compute_seconds: float
    upload_seconds: float
    night_seconds: float  # computing, and both ways of the link
    first_round_seconds: float  # the longest, since it prepares the records
    data_mb: float
    latency_ms: float
    feature_seconds: float  # in no budget: what one night has no time for is left to the next
    frozen_answer_ms: float  # in no budget either: no ratio changes it, and the trial times it


def needs_of(profile: Profile, work: Workload, whole: Footprint, kept: Footprint) -> Needs:
    rate = rate_of(profile)
    once, each_round, scoring = (part / rate for part in _work(work, whole, kept))
    passes = min(work.rounds, _SCORED_ROUNDS) + _LAST_SCORES
    compute = once + work.rounds * each_round + passes * scoring
    compute += (_NIGHT_WORK + _LAST_HANDLINGS * _HANDLING_WORK * kept.weights) / rate

    # A device is sent the whole model, and sends back what it kept.
    down, up = FLOAT_BYTES * whole.weights, FLOAT_BYTES * kept.weights
    extra = _GRAPH_BYTES + down * (_LAST_SCORES + work.method.needs_untrained)
    cost = work.task.round_cost() if work.method.exchanges else None
    summary = (cost.under(work.layout) if work.layout else cost).summary_bytes if cost else 0
    # On a slow link only one step of a round exchanges. On a fast, metered one they all do.
    fewest, most = (
        2 * steps * work.rounds + passes * kept.held_out_batches if cost else 0
        for steps in (1, kept.steps)
    )

    def seconds(size: float) -> float:
        return 8 * size / profile.uplink_kbps / 1000  # the downlink is taken to be no faster

    def data(exchanges: float) -> float:
        return extra + work.rounds * (down + up) + 2 * exchanges * summary

    runs_whole = work.method.needs_untrained or work.method.whole_steps(kept.steps)
    waiting = (work.rounds + fewest) * profile.round_trip_ms / 1000
    return Needs(
        memory_mb=memory_mb(whole, whole if runs_whole else kept),
        compute_seconds=compute,
        upload_seconds=seconds(work.rounds * up + fewest * summary),
        night_seconds=compute + seconds(data(fewest)) + waiting,
        first_round_seconds=once + each_round + scoring + seconds(_GRAPH_BYTES + down + up),
        data_mb=data(most) / MB,
        latency_ms=1000 * kept.answer_work / rate,
        feature_seconds=kept.feature_work / rate,
        frozen_answer_ms=1000 * kept.frozen_answer_work / rate,
    )


def rate_of(profile: Profile) -> float:
    """In operations a second."""
    return _SUSTAINED * profile.gflops * 1e9


def step_work(model: Footprint) -> float:
    """With the optimiser's."""
    return model.step_work + _OPTIMISER_WORK * model.weights


def memory_mb(whole: Footprint, trained: Footprint) -> float:
    sent, moved = _STEPPING_COPIES if trained.frees_steps else (_WHOLE_COPIES, _TRAINED_COPIES)
    stepping = trained.step_bytes + FLOAT_BYTES * (sent * whole.weights + moved * trained.weights)
    handling = FLOAT_BYTES * _HANDLED_COPIES * whole.weights * trained.frees_steps
    return (_AGENT_BYTES + trained.record_bytes + max(stepping, handling)) / MB


def _work(work: Workload, whole: Footprint, kept: Footprint) -> tuple[float, float, float]:
    """Once a night, in each round, and in each pass over the held-out records."""
    method = work.method

    def step(model: Footprint) -> float:
        return step_work(model) + (model.exchange_work if method.exchanges else 0)

    signature = min(whole.signature_steps, MAX_BATCHES) if method.needs_untrained else 0
    whole_steps = method.whole_steps(kept.steps)
    training = whole_steps * step(whole) + (kept.steps - whole_steps) * step(kept)
    return (
        kept.preparing_work + signature * step(whole),
        training + _ROUND_WORK + _TRANSFER_WORK * whole.weights + _HANDLING_WORK * kept.weights,
        kept.scoring_work,
    )
