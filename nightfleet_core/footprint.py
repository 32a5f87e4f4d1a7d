"""What a task's night costs one device. Profiles choose a ratio from it.

Work is in floating-point operations. Whatever else takes time, such as copying or Python, counts
as the operations that a matrix product would have done meanwhile. The factors are fitted to
measurements, and benchmarks/footprints.py holds them against real steps.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from pydantic import ValidationError

from nightfleet_core.models.costs import Costs, GraphCost
from nightfleet_core.models.formulas import value_of
from nightfleet_core.models.pruning import kept_units
from nightfleet_core.values import Json, Value

Details = TypeVar("Details", bound=Value)

FLOAT_BYTES = 4
TYPICAL_EXAMPLES = 1000

_UNKNOWN_LENGTH = 16  # of a free axis that the task says nothing of
_FOR_PRODUCT, _FOR_NUMBER, _FOR_PATCH, _FOR_CALL = 0.95, 4, 60, 1.6e5
# onnxruntime holds more than the arrays that are needed, and up to a point twice as much.
_SLACK, _DOUBLED_BYTES = 1.2, 24e6
_SESSION_BYTES = 5e5
_FROZEN_COPIES = 1.25  # large weights are read where they lie, and small ones are copied
_RECORD_COPIES = 3  # as loaded, as scaled, and on the way
# Threads pay for waking each other from these operations on: in one run, and in its mean call.
_LARGE_RUN, _LARGE_CALL = 1e9, 5e6
_THREADED_SHARE = 0.8  # of a large graph's work, which makes two cores 1.67 times as fast as one


@dataclass(frozen=True)
class Footprint:
    """The memory and work that a task's night takes on one device, at one pruning ratio."""

    basis: str  # what it is for, such as "500 images"
    weights: int  # the shared ones that are kept
    record_bytes: float  # of memory, for the night's records and examples
    step_bytes: float  # of memory, for the graphs and what they compute on the way
    steps: int  # in a round
    step_work: float  # of making one batch and its gradients
    preparing_work: float  # once a night
    scoring_work: float  # of one pass over the held-out records
    answer_work: float  # of the model's part in one prediction by day
    signature_steps: int  # how many batches `Dataset.recent` has
    exchange_work: float = 0.0  # that a step takes in addition, when it exchanges
    feature_work: float = 0.0  # of a frozen first part on all examples, each once in its life
    frozen_answer_work: float = 0.0  # and of that part in one prediction by day
    held_out_batches: float = 24  # if they were as large as in training; each has an exchange
    frees_steps: bool = False  # whether `step_bytes` are given back when the steps are taken


@dataclass(frozen=True)
class Usage:
    """How a task's night uses its model on one device: all that the graphs cannot tell."""

    basis: str  # what it is for, such as "500 images"
    examples: int
    steps: int  # in a round
    batch: float = 32
    lengths: Mapping[str, int] = field(default_factory=dict)  # of the other free axes
    held_out: float | None = None  # examples; by default a tenth
    scoring_batch: int | None = None  # by default as in training
    signature_steps: int | None = None  # how many batches `Dataset.recent` has; by default `steps`
    record_bytes: float | None = None  # of memory; by default from the inputs' and targets' shapes
    preparing_work: float = 5e9  # once a night
    batch_work: float = 1e7  # of making one batch, beyond copying it
    exchange_work: float = 0.0  # of sending and receiving, in a step that exchanges

    @classmethod
    def of_one_pass(cls, examples: int | None) -> "Usage":
        examples = examples or TYPICAL_EXAMPLES
        return cls(f"{examples:,} examples", examples, steps=math.ceil(examples / cls.batch))


@dataclass(frozen=True)
class Sized:
    """A model's costs at one ratio."""

    costs: Costs
    ratio: float
    lengths: Mapping[str, int] = field(default_factory=dict)  # of free axes beside the batch

    @property
    def weights(self) -> int:
        return self.count(self.costs.weights)

    def count(self, formula: str, batch: float = 1) -> int:
        kept = {axis: kept_units(units, self.ratio) for axis, units in self.costs.widths.items()}
        known = {**self.lengths, **kept, "batch": batch}
        return int(value_of(formula, defaultdict(lambda: _UNKNOWN_LENGTH, known)))

    def work(self, graph: str, batch: float, cores: int = 1) -> float:
        """With more cores, as much as one of them would do in the same time."""
        cost = self.costs.graphs.get(graph, GraphCost())
        threaded = _THREADED_SHARE if cores > 1 and is_large(self.costs, graph) else 0
        return (1 - threaded + threaded / cores) * (
            _FOR_PRODUCT * self.count(cost.products, batch)
            + _FOR_NUMBER * self.count(cost.numbers, batch)
            + _FOR_PATCH * self.count(cost.patches, batch)
            + _FOR_CALL * cost.calls
        )

    def memory(self, graph: str, batch: float) -> float:
        """In bytes, of the open graph and what it computes, a step's gradients included."""
        if (cost := self.costs.graphs.get(graph)) is None:
            return 0.0
        needed = FLOAT_BYTES * max(self.count(peak, batch) for peak in cost.peaks)
        held = _SLACK * needed + min(needed, _DOUBLED_BYTES)
        return _SESSION_BYTES + held + FLOAT_BYTES * _FROZEN_COPIES * cost.frozen


def is_large(costs: Costs, graph: str) -> bool:
    """Whether a graph of the whole model gains from threads, on a batch of the usual size."""
    cost = costs.graphs.get(graph, GraphCost())
    products = Sized(costs, 0).count(cost.products, 1 if "features" in graph else Usage.batch)
    return products >= max(_LARGE_RUN, _LARGE_CALL * cost.calls)


def footprint_of(costs: Costs, usage: Usage, ratio: float, cores: int = 1) -> Footprint:
    model, batch = Sized(costs, ratio, usage.lengths), usage.batch
    held_out = max(1, usage.examples / 10 if usage.held_out is None else usage.held_out)
    scored = min(held_out, usage.scoring_batch or batch)
    records = _RECORD_COPIES * FLOAT_BYTES * usage.examples * model.count(costs.batch)
    making = usage.batch_work
    if "features" not in costs.graphs:
        making += _FOR_NUMBER * model.count(costs.batch, batch)
    stepping = model.memory("train", batch), model.memory("predict", scored)
    frees_steps = is_large(costs, "train")
    return Footprint(
        basis=usage.basis,
        weights=model.weights,
        record_bytes=records if usage.record_bytes is None else usage.record_bytes,
        # A small graph keeps what it has once needed. The frozen part is closed before training.
        step_bytes=max(
            max(stepping) if frees_steps else sum(stepping), model.memory("features", 1)
        ),
        steps=usage.steps,
        step_work=making + model.work("train", batch, cores),
        preparing_work=usage.preparing_work,
        scoring_work=held_out * (making / batch + model.work("predict", scored, cores) / scored),
        # No ratio makes a frozen first part quicker, so it is left to the trial, which times it.
        answer_work=model.work("predict", 1),
        signature_steps=usage.steps if usage.signature_steps is None else usage.signature_steps,
        exchange_work=usage.exchange_work
        + model.work("summary", batch, cores)
        + model.work("summary_gradient", batch, cores),
        held_out_batches=held_out / batch,
        feature_work=usage.examples * model.work("features", 1, cores),
        frozen_answer_work=model.work("features", 1),
        frees_steps=frees_steps,
    )


def offered(kind: type[Details], details: Json, typical: Details) -> Details:
    """An offer's details. `profile show` has none, and `Task.agree` deals with wrong ones."""
    try:
        return kind.model_validate(details)
    except ValidationError:
        return typical
