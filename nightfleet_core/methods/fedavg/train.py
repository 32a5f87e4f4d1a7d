"""FedAvg, and the two baselines that train as it does."""

from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Device, Exchanging, Gradients, Method, Step
from nightfleet_core.methods.update import Update
from nightfleet_core.models.graphs import GRADIENT, Engine
from nightfleet_core.models.pruning import mask_by_magnitude, prune
from nightfleet_core.models.statistics import without_statistics
from nightfleet_core.models.weights import named
from nightfleet_core.values import Arrays


class FedAvg(Method):
    """Average the devices' weights, each by its number of examples (McMahan et al., 2017)."""

    allows_privacy = True

    def train(self, device: Device, weights: Arrays) -> Exchanging[Update]:
        mask = mask_by_magnitude(weights, device.layout, device.ratio)
        gradients = self._adjusted(prune(weights, device.layout, mask))
        return Update((yield from device.fit(weights, device.steps(), gradients, mask)), mask)

    def gradients(self, engine: Engine, weights: Arrays, step: Step) -> Exchanging[Arrays]:
        """The gradient of the loss on one batch, for shared and private weights."""
        yield from ()
        return named(GRADIENT, engine.run("train", weights, step.batch))

    def adjust_gradients(self, gradients: Arrays, weights: Arrays, start: Arrays) -> Arrays:
        """Change one step's gradients, given the present weights and those that the round began on.

        All three hold only the shared weights that this device trains, in the same shapes.
        """
        return gradients

    def _adjusted(self, start: Arrays) -> Gradients:
        start = without_statistics(start)

        def gradients(engine: Engine, weights: Arrays, step: Step) -> Exchanging[Arrays]:
            found = yield from self.gradients(engine, weights, step)
            shared, now = ({name: each[name] for name in start} for each in (found, weights))
            if not isinstance(adjusted := self.adjust_gradients(shared, now, start), dict):
                raise Refusal(
                    f"`adjust_gradients` of {type(self).__name__} must return the gradients, as a "
                    f"dict by name, and it returned {type(adjusted).__name__}. Mend its `return`."
                )
            return found | adjusted

        return gradients


class Local(FedAvg):
    """Each device keeps its own model: what it would reach without the fleet."""

    stays_home = True


class Central(FedAvg):
    """One device holds every record: what the fleet would reach if it could pool them."""

    pools_records = True
