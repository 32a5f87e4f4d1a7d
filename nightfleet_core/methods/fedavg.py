"""FedAvg, and the two baselines that train as it does."""

from collections.abc import Iterable

from nightfleet_core.methods.method import Exchanging, Method, Step, named
from nightfleet_core.methods.optimiser import AdamW
from nightfleet_core.models.graphs import GRADIENT, Engine
from nightfleet_core.values import Arrays


class FedAvg(Method):
    """Average the devices' weights, each by its number of examples (McMahan et al., 2017)."""

    combine = "nightfleet_core.methods.combining:average"

    def train(self, engine: Engine, optimiser: AdamW, steps: Iterable[Step]) -> Exchanging[None]:
        for step in steps:
            gradients = yield from self.gradients(engine, optimiser.weights, step)
            optimiser.step(gradients, step.rate)

    def gradients(self, engine: Engine, weights: Arrays, step: Step) -> Exchanging[Arrays]:
        yield from ()
        return named(GRADIENT, engine.run("train", weights, step.batch))


class Local(FedAvg):
    """Each device keeps its own model: what it would reach without the fleet."""

    combine = "nightfleet_core.methods.combining:keep_apart"


class Central(FedAvg):
    """One device holds every record: what the fleet would reach if it could pool them."""

    pools_records = True
