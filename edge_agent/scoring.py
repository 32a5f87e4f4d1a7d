"""Measures weights on this device's held-out records."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from edge_agent.int8 import is_int8_better
from edge_agent.round import Tonight
from edge_agent.scores import joined
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging, alone
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import mask_to_serve, prune
from nightfleet_core.models.weights import pack
from nightfleet_core.values import Array, Arrays


@dataclass(frozen=True)
class HeldOut:
    tonight: Tonight
    ratio: float
    while_wanted: Callable[[Iterable[Arrays]], Iterator[Arrays]]

    def measure(
        self, whole: Arrays, private: PrivateState, *, is_alone: bool = False
    ) -> Exchanging[Arrays]:
        tonight, weights, measures = self.tonight, self._as_served(whole, private), []
        for batch in self._batches():
            predicting = tonight.method.predict(tonight.engine, weights, batch)
            outputs = alone(predicting) if is_alone else (yield from predicting)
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
