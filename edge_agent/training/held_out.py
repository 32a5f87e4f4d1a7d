"""Measures weights, and the simple rule, on the records that training never sees."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice

import numpy as np

from edge_agent.serving.releases import answer_ms, one_question
from edge_agent.training.features import Features
from edge_agent.training.stepping import Stepping
from edge_agent.training.tonight import Tonight, time_limit
from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.models.graphs import LOSS, GraphName
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import mask_to_serve, prune
from nightfleet_core.models.runtime import Run, opened
from nightfleet_core.models.statistics import statistics_in
from nightfleet_core.models.weights import loader, pack
from nightfleet_core.protocol.messages import Score, Tally, Train
from nightfleet_core.seeds import rng_for
from nightfleet_core.task import EXAMPLE_KEYS
from nightfleet_core.values import Array, Arrays, Json

MOST_TIME = 0.8  # of the float model's, for one question
MOST_EXTRA_LOSS = 0.005  # as a share of its loss on the held-out records
_TIMINGS, _TIMING_MS = 30, 60  # at most, for each graph
_MEASURING_STEPS = 30  # at the usual momentum, they leave 4% of the pooled statistics
_PRECISIONS: tuple[GraphName, ...] = ("release", "int8")


@dataclass(frozen=True)
class HeldOut:
    """The records that training never sees, on which weights are measured example by example."""

    tonight: Tonight
    order: Train | Score

    def measure(self, whole: Arrays, private: PrivateState) -> Exchanging[Arrays]:
        tonight, weights, measures = self.tonight, self._as_served(whole, private), []
        for batch in self._batches():
            outputs = yield from tonight.method.predict(tonight.engine, weights, batch)
            # A NaN among the measures means "does not apply", and must not hide a broken model.
            if not all(np.isfinite(output).all() for output in outputs.values()):
                raise Refusal("The model's predictions are not finite.")
            measures.append(tonight.dataset.measure(batch, outputs))
        return _joined(measures)

    def time_int8(self, whole: Arrays, private: PrivateState) -> Json:
        """The share of the float graph's time that the int8 one takes here. It is timed once."""
        graphs = self.order.kit.graphs
        # A simulated device has no clock to time it by, and must not depend on one.
        if "int8" not in graphs or self.tonight.place.latency_ms is None:
            return {}
        case = f"{graphs['int8'].sha256} at {self.order.ratio}"
        if case in private.int8_time:
            return private.int8_time
        question = one_question(self.tonight.plan.layout, private)
        try:
            plain, int8 = (
                answer_ms(self._open(name, whole, private), question, _TIMINGS, most_ms=_TIMING_MS)
                for name in _PRECISIONS
            )
        except Refusal:  # this machine's onnxruntime may lack an operator
            return {}
        return {case: int8 / max(plain, 1e-6)}

    def calibrate(self, whole: Arrays, private: PrivateState) -> Json:
        engine, weights = self.tonight.engine, cache(lambda: self._as_served(whole, private))
        return self.tonight.dataset.calibrate(lambda batch: engine.run("predict", weights(), batch))

    def prefers_int8(self, whole: Arrays, private: PrivateState, losses: Array) -> bool:
        """Whether the int8 graph is quicker here and about as good as the float one's `losses`."""
        if not any(share <= MOST_TIME for share in private.int8_time.values()):
            return False
        try:
            if not isinstance(features := self.tonight.engine, Features):
                run = self._open("int8", whole, private)
            elif rounded := self._rounded(features):
                run = partial(rounded.run, "predict", self._as_served(whole, private))
            else:
                return False
            found = self.measure_by(run)[LOSS]
        except Refusal:
            return False
        return bool(found.mean() - losses.mean() <= MOST_EXTRA_LOSS * abs(losses.mean()))

    def measure_statistics(self, whole: Arrays, private: PrivateState) -> Arrays:
        """On training records. A unit's level depends on which units before it are kept."""
        tonight, weights = self.tonight, self._as_served(whole, private)
        rng = rng_for(tonight.plan.terms.seed, "statistics")
        noise = rng if tonight.plan.layout.draws else None
        engine = Stepping(tonight.engine, noise, statistics_in(weights))
        batches = islice(tonight.dataset.batches(rng, rng), _MEASURING_STEPS)
        for batch in tonight.while_wanted(self.order.turn, batches):
            engine.run("train", weights | engine.statistics, batch)
        return engine.statistics

    def digest(self) -> str:
        """The same for as long as the held-out records are."""
        remembered = self.tonight.remembered
        if "held out" not in remembered:
            remembered["held out"] = hashlib.sha256(pack(next(self._batches(), {}))).hexdigest()
        return str(remembered["held out"])

    def _open(self, graph: GraphName, whole: Arrays, private: PrivateState) -> Run:
        blobs, kit = self.tonight.place.blobs, self.order.kit
        frozen, own = loader(blobs, kit.frozen), self._as_served(whole, private)
        memory.give_back()  # that of the graph before
        return opened(blobs.get(kit.graphs[graph]), lambda: frozen() | own)

    def _rounded(self, features: Features) -> Features | None:
        """The held-out examples' features in int8, which are kept too. None if time ran out."""
        tonight, rounded = self.tonight, replace(features, graph="int8_features")
        if features.keyed is None:
            return rounded
        keys = np.concatenate([batch[EXAMPLE_KEYS] for batch in self._batches()])
        # Tonight's other features may have come under this same order.
        has_time = time_limit(tonight.place, tonight.is_wanted, self.order, share=0.5)
        ready = rounded.prepare(tonight.plan.brief.job, keys, has_time)
        return rounded if len(ready) == len(keys) else None

    def measure_by(self, run: Run) -> Arrays:
        return _joined(self.tonight.dataset.measure(each, run(each)) for each in self._batches())

    def _batches(self) -> Iterator[Arrays]:
        return self.tonight.while_wanted(self.order.turn, self.tonight.dataset.held_out())

    def _as_served(self, whole: Arrays, private: PrivateState) -> Arrays:
        layout = self.tonight.plan.layout
        mask = mask_to_serve(private.mask, whole, layout, self.order.ratio)
        return private.with_statistics(prune(whole, layout, mask)) | private.weights


def _joined(batches: Iterable[Arrays]) -> Arrays:
    parts = defaultdict(list)
    for measures in batches:
        for name, values in measures.items():
            parts[name].append(values)
    return {name: np.concatenate(values) for name, values in parts.items()}


def tallies_of(measures: Arrays) -> dict[str, Tally]:
    return {name: tally_of(values) for name, values in measures.items()}


def tally_of(values: Array) -> Tally:
    known = values[~np.isnan(values)].astype(np.float64)
    return Tally(count=known.size, total=float(known.sum()), squares=float(known @ known))
