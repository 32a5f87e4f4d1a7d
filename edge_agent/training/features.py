"""What a model's frozen first part makes of each example: computed once, and kept."""

import hashlib
import json
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from edge_agent.training.stepping import Graphs
from nightfleet_core import memory
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Engine, GraphName, Layout
from nightfleet_core.protocol.messages import Kit
from nightfleet_core.records.features import KeptFeatures
from nightfleet_core.task import EXAMPLE_KEYS, Keyed
from nightfleet_core.values import Array, Arrays

log = logging.getLogger(__name__)

_MOST_HELD_BYTES = 16 * 2**20  # beyond these, each batch reads its features from disk
_SAVED_AT_ONCE = 16  # examples, which a kill can cost


@dataclass
class Features:
    """An `Engine` that gives each batch its features before it runs a graph on it."""

    kit: Kit
    layout: Layout
    open_engine: Callable[[Kit], Engine]
    kept: KeptFeatures
    keyed: Keyed | None = None
    graph: GraphName = "features"
    _held: dict[int, bytes] = field(default_factory=dict, init=False)
    _unsaved: dict[int, bytes] = field(default_factory=dict, init=False)
    _extractor: Engine | None = field(default=None, init=False)

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        return self._graphs.run(graph, weights, arrays | self._of(arrays))

    def rest(self) -> None:
        self._graphs.rest()

    def prepare(self, job: str, keys: Array, has_time: Callable[[], bool]) -> Array:
        """Compute what is missing for as long as there is time. Return the keys that are ready."""
        assert self.keyed is not None
        wanted = list(dict.fromkeys(keys.tolist()))
        self.kept.want(f"{job} {self.graph}", self._model, wanted)
        missing = {*wanted} - self.kept.known(self._model)
        ready, lacked = {*wanted} - missing, len(missing)
        try:
            for key in (key for key in wanted if key in missing):
                if not has_time():
                    log.warning(
                        "Time ran out with the features of %d of %d examples. It trains on those, "
                        "and goes on with the others next night.",
                        *(len(ready), len(wanted)),
                    )
                    break
                if (inputs := self.keyed.inputs_of(key)) is not None:
                    self._compute(key, inputs)
                    ready.add(key)
        finally:
            self._save()
            if self._extractor is not None:
                self._extractor = None
                memory.give_back()
        if done := len(ready) - (len(wanted) - lacked):
            log.info("Computed the %s of %d examples.", self.graph.replace("_", " "), done)
        return keys[np.isin(keys, list(ready))]

    @cached_property
    def _graphs(self) -> Graphs:
        return Graphs(self.kit, self.open_engine)

    @cached_property
    def _model(self) -> str:
        """A hash of all that makes features of an example."""
        frozen = self.kit.frozen and self.kit.frozen.sha256
        parts = [self.kit.graphs[self.graph].sha256, frozen, self.layout.preparation]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]

    def _of(self, batch: Arrays) -> Arrays:
        if self.keyed is not None:
            rows = [self._by_key(key) for key in batch[EXAMPLE_KEYS].tolist()]
        else:
            count = len(batch[next(iter(self.layout.inputs))])
            rows = [self._by_inputs(batch, row) for row in range(count)]
        self._save()
        shapes = {name: [*map(int, port.shape[1:])] for name, port in self.layout.features.items()}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        numbers = np.frombuffer(b"".join(rows), "<f4").reshape(len(rows), ends[-1])
        return {
            name: part.reshape(len(rows), *shape)
            for (name, shape), part in zip(
                shapes.items(), np.hsplit(numbers, ends[:-1]), strict=True
            )
        }

    def _by_key(self, key: int) -> bytes:
        assert self.keyed is not None
        if found := self._find(key):
            return found
        if (inputs := self.keyed.inputs_of(key)) is None:
            raise Refusal("Some of its records were taken back during the night.")
        return self._compute(key, inputs)

    def _by_inputs(self, batch: Arrays, row: int) -> bytes:
        ports, digest = self.layout.inputs.items(), hashlib.sha256()
        inputs = {name: np.array(batch[name][row : row + 1], port.dtype) for name, port in ports}
        for array in inputs.values():
            digest.update(array.tobytes())
        key = int.from_bytes(digest.digest()[:8], signed=True)
        return self._find(key) or self._compute(key, inputs)

    def _find(self, key: int) -> bytes | None:
        found = self._held.get(key) or self._unsaved.get(key) or self.kept.get(self._model, key)
        return found and self._hold(key, found)

    def _compute(self, key: int, inputs: Arrays) -> bytes:
        """One at a time, which takes the least memory and makes them the same in any company."""
        self._extractor = self._extractor or self.open_engine(self.kit)
        made = self._extractor.run(self.graph, {}, inputs)
        numbers = b"".join(made[name].astype("<f4").tobytes() for name in self.layout.features)
        self._unsaved[key] = numbers
        if len(self._unsaved) % _SAVED_AT_ONCE == 0:
            self._save()
        return self._hold(key, numbers)

    def _hold(self, key: int, numbers: bytes) -> bytes:
        if len(self._held) * len(numbers) < _MOST_HELD_BYTES:
            self._held[key] = numbers
        return numbers

    def _save(self) -> None:
        if self._unsaved and self.kept.put(self._model, self._unsaved):
            self._unsaved.clear()
