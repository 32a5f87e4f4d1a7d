"""FedSTGD: FedAvg with two exchanges in each step, one forward and one backward."""

from nightfleet_core.methods.fedavg.train import FedAvg
from nightfleet_core.methods.method import Exchanging, Step
from nightfleet_core.models.graphs import GRADIENT, PEERS, PEERS_GRADIENT, SUMMARY, Engine
from nightfleet_core.models.weights import named
from nightfleet_core.values import Arrays


class FedSTGD(FedAvg):
    """FedAvg in which devices exchange summaries, so their gradients add up to a central one's."""

    exchanges = True

    def gradients(self, engine: Engine, weights: Arrays, step: Step) -> Exchanging[Arrays]:
        if not step.with_peers:
            return (yield from super().gradients(engine, weights, step))

        peers = yield engine.run("summary", weights, step.batch)[SUMMARY]
        own = engine.run("train", weights, step.batch | {PEERS: peers})

        # The peers' losses depend on this device's summary too, and only they know how.
        from_peers = yield own[PEERS_GRADIENT]
        lent = engine.run("summary_gradient", weights, step.batch | {PEERS_GRADIENT: from_peers})
        return {
            name: gradient + lent.get(GRADIENT + name, 0)
            for name, gradient in named(GRADIENT, own).items()
        }

    def predict(self, engine: Engine, weights: Arrays, batch: Arrays) -> Exchanging[Arrays]:
        peers = yield engine.run("summary", weights, batch)[SUMMARY]
        return engine.run("predict", weights, batch | {PEERS: peers})
