"""FedAvg, and the two baselines that train as it does."""

from nightfleet_core.methods.method import Device, Exchanging, Method, Step
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import GRADIENT, Engine
from nightfleet_core.models.pruning import mask_by_magnitude
from nightfleet_core.models.weights import named
from nightfleet_core.values import Arrays


class FedAvg(Method):
    """Average the devices' weights, each by its number of examples (McMahan et al., 2017)."""

    combiner = "nightfleet_core.methods.combiner:Average"

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        mask = mask_by_magnitude(weights, device.layout, device.ratio)
        trained = yield from device.fit(weights, device.steps(), self.gradients, mask)
        return Update(trained, mask)

    def gradients(self, engine: Engine, weights: Arrays, step: Step) -> Exchanging[Arrays]:
        yield from ()
        return named(GRADIENT, engine.run("train", weights, step.batch))


class Local(FedAvg):
    """Each device keeps its own model: what it would reach without the fleet."""

    stays_home = True


class Central(FedAvg):
    """One device holds every record: what the fleet would reach if it could pool them."""

    pools_records = True
