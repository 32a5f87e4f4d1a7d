"""What a training step needs beside its weights and its batch."""

from dataclasses import dataclass, field

import numpy as np

from nightfleet_core.models.graphs import NOISE, NOISE_LENGTH, Engine, GraphName
from nightfleet_core.models.statistics import statistics_in
from nightfleet_core.seeds import Rng
from nightfleet_core.values import Arrays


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
        self.statistics |= statistics_in(results)
        return results
