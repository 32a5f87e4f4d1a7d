"""What a training step needs beside its weights and its batch: an open graph, and its noise."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from nightfleet_core import memory
from nightfleet_core.models.graphs import NOISE, NOISE_LENGTH, Engine, GraphName
from nightfleet_core.models.statistics import statistics_in
from nightfleet_core.protocol.messages import Kit
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Arrays


@dataclass
class Graphs:
    """An `Engine` that is opened when it is needed."""

    kit: Kit
    open_engine: Callable[[Kit], Engine]
    _engine: Engine | None = field(default=None, init=False)

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        self._engine = self._engine or self.open_engine(self.kit)
        return self._engine.run(graph, weights, arrays)

    def rest(self) -> None:
        """Close a large model. An open graph keeps the most memory that it has ever needed."""
        if "train" in self.kit.large:
            self._engine = None
            memory.give_back()


@dataclass
class Stepping:
    """An `Engine` that draws each step's noise and keeps its statistics, so no method has to."""

    engine: Engine
    rng: Rng | None  # for a model that draws random numbers
    statistics: Arrays = field(default_factory=dict)  # as the last step left them

    def run(self, graph: GraphName, weights: Arrays, arrays: Arrays) -> Arrays:
        if graph == "train" and self.rng is not None:
            arrays = arrays | {NOISE: self.rng.random(NOISE_LENGTH, np.float32)}
        results = self.engine.run(graph, weights, arrays)
        # Copies, since any result keeps all of its graph's memory from being freed.
        self.statistics |= {name: each.copy() for name, each in statistics_in(results).items()}
        return results
