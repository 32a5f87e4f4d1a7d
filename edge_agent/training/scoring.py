"""Measures weights on this device's held-out records, example by example and in tallies."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edge_agent.training.round import Tonight
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.models.graphs import LOSS
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import mask_to_serve, prune
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.weights import pack
from nightfleet_core.protocol.messages import Tally
from nightfleet_core.task import Dataset
from nightfleet_core.values import Array, Arrays

MOST_TIME = 0.8  # of the float model's, for one question
MOST_EXTRA_LOSS = 0.005  # as a share of its loss on the held-out records
_TIMINGS = 30


@dataclass(frozen=True)
class HeldOut:
    tonight: Tonight
    ratio: float
    while_wanted: Callable[[Iterable[Arrays]], Iterator[Arrays]]

    def measure(self, whole: Arrays, private: PrivateState) -> Exchanging[Arrays]:
        tonight, weights, measures = self.tonight, self._as_served(whole, private), []
        for batch in self._batches():
            outputs = yield from tonight.method.predict(tonight.engine, weights, batch)
            # A NaN among the measures means "does not apply", and must not hide a broken model.
            if not all(np.isfinite(output).all() for output in outputs.values()):
                raise Refusal("The model's predictions are not finite.")
            measures.append(tonight.dataset.measure(batch, outputs))
        return joined(measures)

    def measure_baseline(self) -> Arrays:
        dataset = self.tonight.dataset
        return joined(dataset.measure(each, dataset.baseline(each)) for each in self._batches())

    def prefers_int8(
        self, graphs: Iterable[bytes], whole: Arrays, private: PrivateState, losses: Array
    ) -> bool:
        plain, int8 = (assemble(graph, self._as_served(whole, private), {}) for graph in graphs)
        return is_int8_better(plain, int8, self.tonight.dataset, self._batches(), losses)

    def digest(self) -> str:
        """The same for as long as the held-out records are."""
        remembered = self.tonight.remembered
        if "held out" not in remembered:
            remembered["held out"] = hashlib.sha256(pack(next(self._batches(), {}))).hexdigest()
        return str(remembered["held out"])

    def _batches(self) -> Iterator[Arrays]:
        return self.while_wanted(self.tonight.dataset.held_out())

    def _as_served(self, whole: Arrays, private: PrivateState) -> Arrays:
        layout = self.tonight.plan.layout
        mask = mask_to_serve(private.mask, whole, layout, self.ratio)
        return prune(whole, layout, mask) | private.weights


def joined(batches: Iterable[Arrays]) -> Arrays:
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


def is_int8_better(
    plain: bytes, int8: bytes, dataset: Dataset, batches: Iterable[Arrays], losses: Array
) -> bool:
    """`losses` are the float model's, on those batches."""
    try:
        ours = Session(int8)
        question = {name: array[:1] for name, array in next(iter(dataset.held_out())).items()}
        if _seconds(ours, question) > MOST_TIME * _seconds(Session(plain), question):
            return False
        found = np.concatenate([dataset.measure(each, ours.run(each))[LOSS] for each in batches])
    except Refusal:  # this machine's onnxruntime may lack an operator
        return False
    return bool(found.mean() - losses.mean() <= MOST_EXTRA_LOSS * abs(losses.mean()))


def _seconds(session: Session, question: Arrays) -> float:
    """The best try, by this thread's own clock, so that a busy moment decides nothing."""

    def once() -> float:
        started = time.thread_time()
        session.run(question)
        return time.thread_time() - started

    return min(once() for _ in range(_TIMINGS))
